-- create(id, record, user, on_busy, max_queued, writes…) -> the run's ID.
-- Items of batches do not count against max_queued. -1 says that the store is full; a repeated
-- request is answered even then.
-- A retry of a run that has been retried before is answered with the earlier retry's ID.
-- Refusals: missing (the run to retry), conflict, full, queue_full, other_user, busy.
local id, run, user, on_busy, max_queued = ARGV[at], cjson.decode(ARGV[at + 1]), ARGV[at + 2], ARGV[at + 3], tonumber(ARGV[at + 4])
if load(RUN .. id) then return {'ok', id} end -- a resend
local earlier = run.request and call('HGET', REQUESTS, run.request)
if earlier then
  if load(RUN .. earlier).fingerprint ~= run.fingerprint then return {'conflict'} end
  return {'ok', earlier}
end
local failed = run.retry_of and load(RUN .. run.retry_of)
if run.retry_of and not failed then return {'missing'} end
if failed and failed.retried_by then return {'ok', failed.retried_by} end
if max_queued < 0 then return {'full'} end
local tenant = run.tenant
if not depths[tenant] then
  depths[tenant] = call('ZCARD', INDEX .. tenant .. ':state:queued')
  if depths[tenant] == 0 and tenant ~= 'default' then call('SADD', TENANTS, tenant) end
end
if max_queued > 0 and depths[tenant] >= max_queued then
  refile() -- so that the index and the tally agree
  if call('ZCARD', INDEX .. tenant .. ':state:queued') - count_items(tenant, 'queued') >= max_queued then return {'queue_full'} end
end

local name, ahead = run.session and session_of(run), 0
if name then
  local session = load(SESSION .. name) or {user = user, created = now()}
  if session.user ~= user then return {'other_user'} end
  ahead = call('LLEN', OPEN .. name)
  if ahead > 0 and on_busy == 'reject' then return {'busy'} end
  if on_busy == 'interrupt' then
    for _, other in ipairs(call('LRANGE', OPEN .. name, 0, -1)) do signal(other, load(RUN .. other), 'cancel', 'interrupt') end
  end
  session.updated = now()
  save(SESSION .. name, session)
  call('RPUSH', OPEN .. name, id)
  if call('RPUSH', TURNS .. name, id) == 1 then
    call('ZADD', SESSIONS .. tenant, 0, run.session)
    if user ~= '' then call('ZADD', SESSIONS .. tenant .. ':' .. user, 0, run.session) end
  end
end

depths[tenant] = depths[tenant] + 1
if run.request then call('HSET', REQUESTS, run.request, id) end
if failed then
  failed.retried_by = id
  save(RUN .. run.retry_of, failed)
end
store_run(id, run, 'queued', at + 5, last)
if ahead == 0 then enqueue(id, run) end
return {'ok', id}
