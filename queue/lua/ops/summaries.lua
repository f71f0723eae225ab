-- summaries(id…) -> for as many runs as fit a reply: {state, log length, first entry, last entry},
-- or {} for one that is gone.
local reply = {'ok'}
for i = at, last do
  local run, log = load(RUN .. ARGV[i]), LOG .. ARGV[i]
  local summary = run and {run.state, call('LLEN', log), call('LINDEX', log, 0), call('LINDEX', log, -1)} or {}
  reply[#reply + 1] = summary
  if run and not room_after(#summary[3] + #summary[4]) then break end
end
return reply
