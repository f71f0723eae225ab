-- A batch's record:
--   tenant, agent, labels            as for a run
--   request, fingerprint             as for a run
--   state                            uploading, running, paused, cancelling, completed, cancelled or deleting
--   items                            how many are stored
--   held, queued, … cancelled        how many are in each of a run's states
--   delayed, delay                   how many running items wait out some trouble; the latest runnel.v1.Delay, as JSON
--   aside                            how many queued items have left their workers until an outage ends
--   staying                          outage -> the delayed item that stays on its worker, to see it end
--   unknown, denied                  how many have succeeded with a call whose outcome is unknown, or that was denied
--   pace                             see paced
--   input, output, cost              spent so far
--   counted                          node -> the serial of its latest commit whose spending is in those
--   max_tokens, max_cost             the budget, to the 14 digits that cjson keeps
--   budget                           the same as it was given, in JSON
--   deadline, retention              in milliseconds
--   created, ended, expired          when; and whether the deadline cancelled it
--   changes                          a count that tells one webhook from the next
--   resting                          it is paused, and none of its runs is running any more
--   retrying                         failed items are being replaced, so it must not end yet
--   tallied                          what it has added to its tenant's TALLY
--   refilled                         HELD was lost and has been made again, and no item has left it since
--   linger                           for how many milliseconds an upload is kept after its latest item

-- How many of a batch's runs wait in the lane. Enough for a few claims, so workers never starve.
local WINDOW = 256

-- A batch with a budget starts with this many items in progress, and ends with as few as that.
local FIRST_ITEMS, LAST_ITEMS = 16, 4

-- While more of a batch's items than this are delayed, no further item starts. That many are enough
-- to keep whatever they wait for busy.
local MOST_DELAYED = 16

-- Its field `id` is the latest item that batch_add has accepted in this call.
local accepted_item = {}

-- When one of a batch's durations will have passed. 0.1.0 stored the longest with the wrong sign.
local function time_after(duration)
  return now() + math.abs(duration)
end

local function add_to_tally(tenant, field, change)
  if call('HINCRBY', TALLY .. tenant, field, change) == 0 then try('HDEL', TALLY .. tenant, field) end
end

local function tally(id, batch)
  local counts, before = {}, batch.tallied or {}
  if batch.state ~= 'deleting' then
    counts = {queued = batch.queued or 0, running = batch.running or 0}
    counts.unfinished = (batch.held or 0) + counts.queued + counts.running + (batch.waiting or 0)
  end
  for _, field in ipairs({'unfinished', 'queued', 'running'}) do
    local change = (counts[field] or 0) - (before[field] or 0)
    if change ~= 0 then
      add_to_tally(batch.tenant, field, change)
      on_failure(function() add_to_tally(batch.tenant, field, -change) end)
    end
  end
  batch.tallied = counts
  save(BATCH .. id, batch)
end

-- One of a tenant's counts, with the changes of this call so far.
local function count_items(tenant, field)
  for id in pairs(changed_batches) do
    local batch = load(BATCH .. id)
    if batch and batch.tenant == tenant then tally(id, batch) end
  end
  return tonumber(call('HGET', TALLY .. tenant, field) or 0)
end

-- Puts off the deletion of an upload that is still going on.
local function keep_upload(id, batch)
  if batch.linger and batch.state == 'uploading' then set_timer('delete ' .. id, time_after(batch.linger)) end
end

local function announce_batch(id, batch, event)
  batch.changes = (batch.changes or 0) + 1
  notify(event, id, batch.changes)
end

local function over_budget(batch)
  return batch.max_tokens and (batch.input or 0) + (batch.output or 0) >= batch.max_tokens
    or batch.max_cost and (batch.cost or 0) >= batch.max_cost
end

-- How many items may be in progress. Every one of them can have a call in flight when the budget
-- runs out, so they are no more than the rest of the budget would pay for at the price so far.
local function affordable(batch)
  if batch.state == 'cancelling' or not (batch.max_tokens or batch.max_cost) then return math.huge end
  local done = batch.succeeded or 0
  local most = FIRST_ITEMS + done + (batch.failed or 0)
  local function within(budget, spent)
    if budget and spent > 0 and done > 0 then most = math.min(most, (budget - spent) * done / spent) end
  end
  within(batch.max_tokens, (batch.input or 0) + (batch.output or 0))
  within(batch.max_cost, batch.cost or 0)
  return math.max(most, LAST_ITEMS)
end

local function ended_items(batch)
  return (batch.succeeded or 0) + (batch.failed or 0) + (batch.cancelled or 0)
end

local function started_items(batch)
  return (batch.running or 0) + (batch.aside or 0)
end

-- How many items may be in progress, so that they start no faster than they can go on. Once too
-- many have been delayed, it is the number then in progress, and one more for each that has ended since.
local function paced(batch)
  if batch.state == 'cancelling' then return math.huge end
  local started, delayed = started_items(batch), (batch.delayed or 0) + (batch.aside or 0)
  if math.min(delayed, started) > MOST_DELAYED then batch.pace = started - ended_items(batch) end
  return batch.pace and math.max(batch.pace + ended_items(batch), MOST_DELAYED + 1) or math.huge
end

-- HELD has run out before the count of held items has. ITEMS says which they are. If none of those
-- is held either, they are lost.
local function refill_held(id, batch)
  report(HELD .. id .. ' lacks items')
  if batch.refilled then
    batch.failed, batch.held, batch.refilled = (batch.failed or 0) + batch.held, 0, nil
  else
    local items = call('LRANGE', ITEMS .. id, 0, -1)
    in_slices(call, 'RPUSH', HELD .. id, items, 1, #items)
    batch.refilled = true
  end
end

-- Moves held items to the lane until `room` wait there. A timer sees to what would take too long.
local function feed_batch(id, batch, room)
  for _ = 1, 4 * WINDOW do
    if (batch.held or 0) <= 0 or (batch.queued or 0) >= room then return end
    local item = pop(HELD .. id)
    if not item then
      refill_held(id, batch)
      break
    end
    local run = load(RUN .. item)
    if not run and call('ZSCORE', state_index(batch.tenant, 'held'), item) then
      run = replace_lost_run(item, batch.tenant, 'held', id)
    end
    if run and run.state == 'held' then -- else it was cancelled where it stood
      batch.refilled = nil
      add_member(FED .. id, item)
      enqueue(item, run)
    end
  end
  set_timer('advance ' .. id, now())
end

-- Returns the item that stays on its worker for an outage, if one does.
local function staying_item(batch, outage)
  local id = batch and batch.staying and batch.staying[outage]
  local run = id and load(RUN .. id)
  return run and run.stays == outage and id
end

-- Queues the items that have stepped aside for an outage, once the item that stayed no longer waits.
local function recall_items(id, batch)
  local over = {}
  for outage in pairs(batch.staying) do
    if not staying_item(batch, outage) then over[outage], batch.staying[outage] = true, nil end
  end
  if not next(batch.staying) then batch.staying = nil end
  if not next(over) then return end
  for _, item in ipairs(call('SMEMBERS', FED .. id)) do
    local run = load(RUN .. item)
    if run and run.aside and over[run.aside] then enqueue(item, run) end
  end
end

-- Pauses, feeds or ends a batch. It runs once per script call for each batch that changed.
local function advance_batch(id)
  local batch = load(BATCH .. id)
  if not batch then return end -- a later operation deleted it
  if batch.staying then recall_items(id, batch) end
  tally(id, batch)
  keep_upload(id, batch)
  local state = batch.state
  if state ~= 'running' and state ~= 'paused' and state ~= 'cancelling' then return end

  if ended_items(batch) >= batch.items then
    if batch.retrying then return end
    batch.resting, batch.counted, batch.delayed, batch.delay = nil, nil, nil, nil
    batch.state, batch.ended = state == 'cancelling' and 'cancelled' or 'completed', now()
    set_timer('deadline ' .. id, nil)
    if batch.retention then set_timer('delete ' .. id, time_after(batch.retention)) end
    announce_batch(id, batch, 'batch.finished')
    return try('DEL', HELD .. id)
  end
  if state ~= 'cancelling' then
    local spent = over_budget(batch)
    batch.state = spent and 'paused' or 'running'
    if spent then
      if not batch.resting and (batch.running or 0) == 0 then
        batch.resting = true
        announce_batch(id, batch, 'batch.paused')
      end
      return
    end
  end
  batch.resting = nil
  feed_batch(id, batch, math.min(WINDOW, math.min(affordable(batch), paced(batch)) - (batch.running or 0)))
  tally(id, batch)
end

local function start_batch(id)
  local batch = change_batch(id)
  batch.state, batch.ended, batch.expired, batch.pace = 'running', nil, nil, nil
  set_timer('delete ' .. id, nil)
  if batch.deadline then set_timer('deadline ' .. id, time_after(batch.deadline)) end
end

-- Held items are cancelled as they pass through the window, so the cost here is bounded.
local function cancel_batch(id, batch)
  if batch.state ~= 'uploading' and batch.state ~= 'running' and batch.state ~= 'paused' then return end
  change_batch(id).state = 'cancelling'
  set_timer('delete ' .. id, nil) -- an upload's
  local items = call('SMEMBERS', FED .. id)
  try('DEL', NAMES .. id)
  for _, item in ipairs(items) do guard(cancel_run, item, 'batch') end
end

-- Deletes all of a batch but its items.
local function erase_batch(id, tenant)
  call('DEL', SPEC .. id, ITEMS .. id, RETIRED .. id, HELD .. id, FED .. id, NAMES .. id)
  try('ZREM', BATCHES .. tenant, id)
  try('ZREM', TIMERS, 'delete ' .. id, 'deadline ' .. id, 'retried ' .. id, 'advance ' .. id)
  erase(BATCH .. id)
end

-- Deletes a slice of a batch and reports whether all is gone. A timer sees to the rest.
local function delete_batch(id, batch)
  batch.state = 'deleting'
  tally(id, batch)
  set_timer('delete ' .. id, now())
  begin_step() -- with any item gone, it must stay "deleting"
  for _ = 1, 500 do
    local item = try('RPOP', ITEMS .. id) or try('RPOP', RETIRED .. id)
    if not item then
      if batch.request then try('HDEL', REQUESTS, batch.request) end
      erase_batch(id, batch.tenant)
      return true
    end
    if not load(RUN .. item) then try('ZREM', state_index(batch.tenant, 'held'), item) end
    guard(delete_run, item)
  end
  return false
end

local function load_batch(tenant, id)
  local batch = load_for(tenant, BATCH .. id)
  return batch and batch.state ~= 'deleting' and batch
end

-- Acts on one of a batch's timers, and reports whether there is time for more in this call.
local function fire_batch_timer(action, id)
  local batch = change_batch(id) -- which is all that "advance" asks for
  if not batch then return true end
  if action == 'delete' then return delete_batch(id, batch) end
  if action == 'deadline' then
    batch.expired = batch.state ~= 'cancelling' or nil
    cancel_batch(id, batch)
  elseif action == 'retried' then -- the frontend that was replacing its failed items has gone
    batch.retrying = nil
  end
  return true
end
