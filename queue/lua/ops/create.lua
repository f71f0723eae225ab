-- create(id, record, user, on_busy, full, most, is_share, writes…) -> the run's ID.
-- `most` and `is_share` bound the tenant's queued runs, of which items of batches are not: see
-- 7_quotas.lua. A repeated request is answered even if there is no room, or the store is full.
-- A retry of a run that has been retried before is answered with the earlier retry's ID.
-- Refusals: missing (the run to retry), conflict, full, queue_full, other_user, busy.
local id, run, user, on_busy = ARGV[at], cjson.decode(ARGV[at + 1]), ARGV[at + 2], ARGV[at + 3]
local tenant, most = run.tenant, ARGV[at + 5] ~= '' and tonumber(ARGV[at + 5])
-- Neither key exists as a rule, so one command looks for both.
local either = call('EXISTS', RUN .. id, near_key('runs', tenant)) > 0
if records[RUN .. id] or either and load(RUN .. id) then return {'ok', id} end -- a resend
local earlier = run.request and call('HGET', REQUESTS, run.request)
if earlier then
  local same = expect(RUN .. earlier)
  if same and same.fingerprint and same.fingerprint ~= run.fingerprint then return {'conflict'} end
  -- One whose record is lost is not made again if it has begun, since it may have had effects.
  if same or call('LLEN', LOG .. earlier) > 1 then return {'ok', earlier} end
end
local failed = run.retry_of and load(RUN .. run.retry_of)
if run.retry_of and not failed then return {'missing'} end
if failed and failed.retried_by then return {'ok', failed.retried_by} end
if ARGV[at + 4] == '1' then return {'full'} end
if either and ARGV[at + 6] == '1' then return {'queue_full'} end
if not depths[tenant] then
  depths[tenant] = call('ZCARD', state_index(tenant, 'queued'))
  if depths[tenant] == 0 and tenant ~= 'default' then call('SADD', TENANTS, tenant) end
end
if most and depths[tenant] >= most and count_queued_runs(tenant) >= most then return {'queue_full'} end

local name, busy = run.session and session_of(run), false
if name then
  local session = load_session(name)
  if session then
    if session.user ~= user then return {'other_user'} end
    busy = advance_session(name, false)
  else
    session = {user = user, created = now()}
  end
  if busy and on_busy == 'reject' then return {'busy'} end
  if busy and on_busy == 'interrupt' then
    for _, other in ipairs(call('LRANGE', OPEN .. name, 0, -1)) do cancel_run(other, 'interrupt') end
  end
  session.updated = now()
  save(SESSION .. name, session)
  push(OPEN .. name, id)
  if push(TURNS .. name, id) == 1 then
    add_scored(SESSIONS .. tenant, 0, run.session)
    if user ~= '' then add_scored(SESSIONS .. tenant .. ':' .. user, 0, run.session) end
  end
end

depths[tenant] = depths[tenant] + 1
if run.request then add_field('HSET', REQUESTS, run.request, id) end
if failed then
  failed = load(RUN .. run.retry_of) -- again, since refile has begun a new step
  failed.retried_by = id
  save(RUN .. run.retry_of, failed)
end
store_run(id, run, 'queued', at + 7, last)
if not busy then enqueue(id, run) end
return {'ok', id}
