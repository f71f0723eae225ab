-- Runnable runs wait in one stream per class and tenant, so that a claim can rank the classes and
-- take from the tenants in turn. The classes:
--   to-<node>       runs that need that worker, for its MCP connections or its configuration
--   items-<node>    the same for items of batches
--   alone, suspect  runs that have lost three or more workers, or two; a worker takes few of them,
--                   which separates the run that kills workers from those that only shared them
--   interactive, batch
local open_lanes, filled_classes = {}, {}

-- Its field `one` asks for some worker to be woken when the script ends.
local to_wake = {}

-- After so many faults a run is claimed only to be failed: see ops/fault.lua.
local MOST_FAULTS = 3

-- For how long a worker claims nothing more after a run of the class "alone".
local QUARANTINE = 1500

local function class_of(run)
  local crashes = run.crashes or 0
  if crashes >= 3 then return 'alone' end
  if crashes == 2 then return 'suspect' end
  local session = not run.affinity and run.session and load_session(session_of(run))
  local worker = run.affinity or session and session.affinity
  if worker and call('SISMEMBER', ACCEPTING, worker) == 1 then return (run.batch and 'items-' or 'to-') .. worker end
  return run.batch and 'batch' or 'interactive'
end

local function holds_items(class)
  return class == 'batch' or string.sub(class, 1, 6) == 'items-'
end

local function hold(id, run)
  move(id, run, 'held')
  remove_member(FED .. run.batch, id)
  call('LPUSH', HELD .. run.batch, id)
  undo_with('LPOP', HELD .. run.batch)
end

local function paused(run)
  local batch = batch_of(run)
  return batch and batch.state == 'paused'
end

-- A tenant whose lane has emptied is forgotten, so one that comes back must not go first: it would
-- keep those with a backlog waiting for as long as it went on coming back.
local function last_place(class)
  return tonumber(call('ZRANGE', READY .. class, -1, -1, 'WITHSCORES')[2] or 0) + 1
end

-- A step that breaks leaves its entry in the lane. A claim passes over a run that is not queued.
local function enqueue(id, run)
  if paused(run) then return hold(id, run) end
  move(id, run, 'queued')
  local class = class_of(run)
  local lane = LANE .. class .. ':' .. run.tenant
  if not open_lanes[lane] then
    if call('ZADD', READY .. class, 'NX', last_place(class), run.tenant) == 1 then
      try('XGROUP', 'CREATE', lane, GROUP, '0', 'MKSTREAM')
    end
    open_lanes[lane], filled_classes[class] = true, true
  end
  call('XADD', lane, '*', 'run', id)
end

local function read_lane(lane, count)
  local read = call('XREADGROUP', 'GROUP', GROUP, 'claim', 'COUNT', count, 'NOACK', 'STREAMS', lane, '>')
  return read and read[1] and read[1][2] or {}
end

-- Removes up to `count` run IDs from a lane, and returns them and whether it is now empty. From here on
-- OWNED, not the group's pending list, says who has a run, because one set per worker can be checked
-- without visiting every lane. It cannot be undone, so the caller makes a step of each run.
local function take(class, tenant, count)
  local lane = LANE .. class .. ':' .. tenant
  local ok, read = pcall(read_lane, lane, count)
  if not ok then -- most likely the stream was lost, and its group with it
    report(lane .. ': ' .. describe(read))
    call('XGROUP', 'CREATE', lane, GROUP, '0', 'MKSTREAM')
    read = read_lane(lane, count)
  end
  local ids, entries = {}, {}
  for i, entry in ipairs(read) do
    entries[i], ids[i] = entry[1], entry[2][2]
  end
  local emptied = #ids < count or try('XLEN', lane) == #ids
  if emptied then
    try('DEL', lane)
    try('ZREM', READY .. class, tenant)
    open_lanes[lane] = nil
  else
    in_slices(try, 'XDEL', lane, entries, 1, #entries)
    call('ZADD', READY .. class, last_place(class), tenant)
  end
  return ids, emptied
end

-- Returns a run that was found in a lane, unless it has been cancelled or deleted while it waited.
local function load_queued(id, tenant)
  local run = load(RUN .. id)
  if not run and call('ZSCORE', state_index(tenant, 'queued'), id) then report(RUN .. id .. ' is missing') end
  return run and run.state == 'queued' and run
end

-- Puts a record in the place of one that is lost, from what the indexes know, so that its batch's
-- counts stay right. Such a run is claimed only to be failed. No earlier claim has so high a number.
local function replace_lost_run(id, tenant, state, batch_id)
  report(RUN .. id .. ' is missing')
  local run = {tenant = tenant, agent = '', batch = batch_id, state = state, claim = now()}
  run.faults, run.fault = MOST_FAULTS, 'its record was missing or damaged'
  save(RUN .. id, run)
  return run
end

local function disown(run)
  if run.capped then to_wake.one, run.capped = true, nil end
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
  local function requeue(id, tenant)
    local run = load_queued(id, tenant)
    if run then enqueue(id, run) end
  end
  local function empty_lane(tenant, class)
    local ids = take(class, tenant, call('XLEN', LANE .. class .. ':' .. tenant) + 1)
    for _, id in ipairs(ids) do guard(requeue, id, tenant) end
  end
  for _, class in ipairs({'to-' .. worker, 'items-' .. worker}) do
    for _, tenant in ipairs(try('ZRANGE', READY .. class, 0, -1) or {}) do guard(empty_lane, tenant, class) end
  end
end

-- The worker goes whatever becomes of its runs. A sweep finds any that could not be taken back.
local function remove_worker(worker, crashed)
  refile()
  guard(stop_accepting, worker)
  local ids, died = try('SMEMBERS', OWNED .. worker) or {}, tonumber(call('ZSCORE', WORKERS, worker) or 0)
  local function take_back(id)
    local run = expect(RUN .. id)
    if not run or run.owner ~= worker then return end
    -- Once its quarantine is over, a run of the class "alone" has company that may be to blame.
    local in_company = (run.crashes or 0) >= 3 and run.claimed and died - run.claimed > QUARANTINE and #ids > 1
    revoke(id, run, crashed and (in_company and 0.25 or 1))
  end
  for _, id in ipairs(ids) do guard(take_back, id) end
  call('ZREM', WORKERS, worker)
  call('DEL', SIGNALLED .. worker, OWNED .. worker)
end

-- Stores a signal unless its key has one, and sees to it that some worker will read it.
local function signal(id, run, key, value)
  if not add_field('HSETNX', SIGNALS .. id, key, value) then return end
  run.signals = (run.signals or 0) + 1
  if run.owner then
    move(id, run, 'running', run.owner)
    add_member(SIGNALLED .. run.owner, id)
    add_frame(run.owner, 's ' .. id .. ' 0 0\n')
  elseif run.state == 'waiting' then
    set_timer('wake ' .. id, nil)
    enqueue(id, run)
  elseif run.aside then
    enqueue(id, run)
  else
    save(RUN .. id, run)
  end
end

local function cancel_run(id, cause)
  local run = expect(RUN .. id)
  if run and not ENDED[run.state] then signal(id, run, 'cancel', cause) end
end

-- Returns the run that has a session's turn, if any. Runs that are lost, and so would never give the
-- turn up, leave the line. `new_turn` says that the first in line has only just become so.
local function advance_session(name, new_turn)
  local id = call('LINDEX', OPEN .. name, 0)
  while id do
    local run = expect(RUN .. id)
    if run and run.session and not ENDED[run.state] then
      if new_turn and run.state == 'queued' then enqueue(id, run) end
      return id
    end
    pop(OPEN .. name)
    id, new_turn = call('LINDEX', OPEN .. name, 0), true
  end
  return false
end
