-- summaries(id…) -> for as many runs as fit a reply: {state, log length, first entry, last entry},
-- or {} for one that is gone, or whose log is.
local reply = {'ok'}
for i = at, last do
  local run, log = load(RUN .. ARGV[i]), LOG .. ARGV[i]
  local length = run and try('LLEN', log) or 0
  local summary = length > 0 and {run.state, length, call('LINDEX', log, 0), call('LINDEX', log, -1)} or {}
  reply[#reply + 1] = summary
  if length > 0 and not room_after(#summary[3] + #summary[4]) then break end
end
return reply
