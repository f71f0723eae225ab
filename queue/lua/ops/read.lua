-- read(tenant, id, after, watch) -> the run's state, its log's length, its signals, a page of the
-- entries after a sequence, and the run that continues it or ''. With watch, later entries are published to the caller.
-- Refusal: missing.
local id, after = ARGV[at + 1], tonumber(ARGV[at + 2])
local run = load_for(ARGV[at], RUN .. id)
if not run then return {'missing'} end
if ARGV[at + 3] == '1' and not ENDED[run.state] and not string.find(run.watchers or '', node, 1, true) then
  -- The oldest watchers are forgotten. One that is still there notices, and reads again.
  run.watchers = run.watchers and string.sub(run.watchers .. ' ' .. node, -64 * (#node + 1)) or node
  save(RUN .. id, run)
end
local length, entries, room = call('LLEN', LOG .. id), {}, true
while after + #entries < length and #entries < 1024 and room do
  local from = after + #entries
  for _, entry in ipairs(call('LRANGE', LOG .. id, from, from + (room_after(0) and 31 or 0))) do
    entries[#entries + 1], room = entry, room_after(#entry)
  end
end
return {'ok', run.state, length, run.signals and call('HGETALL', SIGNALS .. id) or {}, entries, run.retried_by or ''}
