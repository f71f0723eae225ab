-- expire(tenant, index, after, before, retention) -> where the scan stopped, or '' at its end.
-- It looks at a slice of the IDs between two others, and deletes what ended more than `retention`
-- milliseconds ago. A session goes whole, once it has been idle that long; so does a batch.
local tenant, cutoff = ARGV[at], now() - tonumber(ARGV[at + 4])
local batches = ARGV[at + 1] == 'batches'
local key = batches and BATCHES .. tenant or INDEX .. tenant .. ':' .. ARGV[at + 1]
local ids = call('ZRANGEBYLEX', key, '(' .. ARGV[at + 2], '(' .. ARGV[at + 3], 'LIMIT', 0, 200)
for _, id in ipairs(ids) do
  local record = load((batches and BATCH or RUN) .. id)
  if record and record.ended and record.ended <= cutoff and not record.batch then
    if batches then
      if not record.retention then call('ZADD', TIMERS, now(), 'delete ' .. id) end
    elseif not record.session then
      delete_run(id, record)
    else
      local session = session_of(record)
      if load(SESSION .. session).updated <= cutoff and call('EXISTS', OPEN .. session) == 0 then delete_session(session) end
    end
  end
end
return {'ok', #ids == 200 and ids[200] or ''}
