-- Runnable runs wait in one stream per class and tenant, so that a claim can rank the classes and
-- take from the tenants in turn. The classes:
--   to-<node>       runs that need that worker, for its MCP connections or its configuration
--   items-<node>    the same for items of batches
--   alone, suspect  runs that have lost three or more workers, or two; a worker takes few of them,
--                   which separates the run that kills workers from those that only shared them
--   interactive, batch
local open_lanes, filled_classes = {}, {}
local wake_one, wake_all = false, false

-- For how long a worker claims nothing more after a run of the class "alone".
local QUARANTINE = 1500

local function class_of(run)
  local crashes = run.crashes or 0
  if crashes >= 3 then return 'alone' end
  if crashes == 2 then return 'suspect' end
  local worker = run.affinity or run.session and load(SESSION .. session_of(run)).affinity
  if worker and call('SISMEMBER', ACCEPTING, worker) == 1 then return (run.batch and 'items-' or 'to-') .. worker end
  return run.batch and 'batch' or 'interactive'
end

local function holds_items(class)
  return class == 'batch' or string.sub(class, 1, 6) == 'items-'
end

local function hold(id, run)
  move(id, run, 'held')
  call('SREM', FED .. run.batch, id)
  call('LPUSH', HELD .. run.batch, id)
end

local function paused(run)
  return run.batch and load(BATCH .. run.batch).state == 'paused'
end

-- A tenant whose lane has emptied is forgotten, so one that comes back must not go first: it would
-- keep those with a backlog waiting for as long as it went on coming back.
local function last_place(class)
  return tonumber(call('ZRANGE', READY .. class, -1, -1, 'WITHSCORES')[2] or 0) + 1
end

local function enqueue(id, run)
  if paused(run) then return hold(id, run) end
  move(id, run, 'queued')
  local class = class_of(run)
  local lane = LANE .. class .. ':' .. run.tenant
  if not open_lanes[lane] then
    if call('ZADD', READY .. class, 'NX', last_place(class), run.tenant) == 1 then
      call('XGROUP', 'CREATE', lane, GROUP, '0', 'MKSTREAM')
    end
    open_lanes[lane], filled_classes[class] = true, true
  end
  call('XADD', lane, '*', 'run', id)
end

-- Removes up to `count` run IDs from a lane. From here on OWNED, not the group's pending list, says
-- who has a run, because one set per worker can be checked without visiting every lane.
local function take(class, tenant, count)
  local lane = LANE .. class .. ':' .. tenant
  local read = call('XREADGROUP', 'GROUP', GROUP, 'claim', 'COUNT', count, 'NOACK', 'STREAMS', lane, '>')
  local ids, entries = {}, {}
  for i, entry in ipairs(read and read[1] and read[1][2] or {}) do
    entries[i], ids[i] = entry[1], entry[2][2]
  end
  if #ids < count or call('XLEN', lane) == #ids then
    call('DEL', lane)
    call('ZREM', READY .. class, tenant)
    open_lanes[lane] = nil
  else
    call_with('XDEL', lane, entries, 1, #entries)
    call('ZADD', READY .. class, last_place(class), tenant)
  end
  return ids
end

local function disown(run)
  if run.capped then wake_one, run.capped = true, nil end
end

-- Takes a run from its owner, which can commit nothing afterwards.
local function revoke(id, run, blame)
  disown(run)
  run.claim, run.affinity, run.claimed = run.claim + 1, nil, nil
  if blame then run.crashes, run.orphaned = (run.crashes or 0) + blame, true end
  enqueue(id, run)
end

-- Sends the runs that wait for one worker back to the common lanes.
local function stop_accepting(worker)
  if call('SREM', ACCEPTING, worker) == 0 then return end
  for _, class in ipairs({'to-' .. worker, 'items-' .. worker}) do
    for _, tenant in ipairs(call('ZRANGE', READY .. class, 0, -1)) do
      for _, id in ipairs(take(class, tenant, call('XLEN', LANE .. class .. ':' .. tenant))) do
        local run = load(RUN .. id)
        if run and run.state == 'queued' then enqueue(id, run) end
      end
    end
  end
end

local function remove_worker(worker, crashed)
  refile()
  stop_accepting(worker)
  local ids, died = call('SMEMBERS', OWNED .. worker), tonumber(call('ZSCORE', WORKERS, worker) or 0)
  for _, id in ipairs(ids) do
    local run = load(RUN .. id)
    -- Once its quarantine is over, a run of the class "alone" has company that may be to blame.
    local in_company = (run.crashes or 0) >= 3 and run.claimed and died - run.claimed > QUARANTINE and #ids > 1
    revoke(id, run, crashed and (in_company and 0.25 or 1))
  end
  call('ZREM', WORKERS, worker)
  call('DEL', SIGNALLED .. worker)
end

local function wake(id, run)
  call('ZREM', TIMERS, 'wake ' .. id)
  enqueue(id, run)
end

-- Stores a signal unless its key has one, and sees to it that some worker will read it.
local function signal(id, run, key, value)
  if call('HSETNX', SIGNALS .. id, key, value) == 0 then return end
  run.signals = (run.signals or 0) + 1
  if run.owner then
    move(id, run, 'running', run.owner)
    call('SADD', SIGNALLED .. run.owner, id)
    add_to(frames, run.owner, 's ' .. id .. ' 0 0\n')
  elseif run.state == 'waiting' then
    wake(id, run)
  else
    save(RUN .. id, run)
  end
end
