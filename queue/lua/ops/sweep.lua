-- sweep(tenant, state, after, began) -> where it stopped, or '' at the end; and `began`, which is the
-- time of the sweep's first call, and 0 in that call.
-- It looks at a slice of a tenant's runs in one state, and sets going again those that nothing would
-- ever move, because a key was lost or a step broke. In a sound store it only gives the items that
-- have stepped aside another try.
local tenant, state = ARGV[at], ARGV[at + 1]
local index, began = state_index(tenant, state), ARGV[at + 3] == '0' and now() or tonumber(ARGV[at + 3])

local function batch_that_fed(id)
  for _, batch_id in ipairs(call('ZRANGE', BATCHES .. tenant, 0, -1)) do
    if call('SISMEMBER', FED .. batch_id, id) == 1 then return batch_id end
  end
end

-- Whether a lane still holds runs from before the sweep. If not, a run that has waited since then is
-- not in it. One that was queued meanwhile is put in twice, which does no harm.
local function has_old_entries(lane)
  local first = call('XRANGE', lane, '-', '+', 'COUNT', 1)[1]
  return first and tonumber(string.match(first[1], '^%d+')) < began
end

local function check_queued(id, run)
  if run.aside then return enqueue(id, run) end -- what holds up the item that stayed may be its own fault
  if run.session and advance_session(session_of(run), false) ~= id then return end
  local class = class_of(run)
  if has_old_entries(LANE .. class .. ':' .. tenant) and call('ZSCORE', READY .. class, tenant) then return end
  enqueue(id, run)
end

local function check_owned(id, run)
  if call('SISMEMBER', OWNED .. run.owner, id) == 1 and call('ZSCORE', WORKERS, run.owner) then return end
  report(id .. ' was running on no worker')
  revoke(id, run, false)
end

local function check(id)
  local run = load(RUN .. id)
  if not run then return enqueue(id, replace_lost_run(id, tenant, state, batch_that_fed(id))) end
  if run.state ~= state then
    call('ZADD', state_index(tenant, run.state), 0, id)
    call('ZREM', index, id)
  end
  if run.owner then
    check_owned(id, run)
  elseif run.state == 'queued' then
    check_queued(id, run)
  end
end

-- A member that stayed would use up a place under the tenant's cap for ever.
local function check_kept(id)
  local run = load(RUN .. id)
  if not run or not is_kept(run.state, run.owner) then call('SREM', KEPT .. tenant, id) end
end

refile()
if state == 'waiting' and ARGV[at + 3] == '0' then
  for _, id in ipairs(call('SMEMBERS', KEPT .. tenant)) do guard(check_kept, id) end
end
local ids = call('ZRANGEBYLEX', index, '(' .. ARGV[at + 2], '+', 'LIMIT', 0, 200)
for _, id in ipairs(ids) do guard(check, id) end
return {'ok', #ids == 200 and ids[200] or '', began}
