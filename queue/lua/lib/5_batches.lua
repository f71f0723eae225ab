-- A batch's record:
--   tenant, agent, labels            as for a run
--   request, fingerprint             as for a run
--   state                            uploading, running, paused, cancelling, completed, cancelled or deleting
--   items                            how many are stored
--   held, queued, … cancelled        how many are in each of a run's states
--   delayed, delay                   how many running items wait out some trouble; the latest runnel.v1.Delay, as JSON
--   unknown, denied                  how many have succeeded with a call whose outcome is unknown, or that was denied
--   pace                             see paced
--   input, output, cost              spent so far
--   max_tokens, max_cost             the budget
--   deadline, retention              in milliseconds
--   created, ended, expired          when; and whether the deadline cancelled it
--   changes                          a count that tells one webhook from the next
--   resting                          it is paused, and none of its runs is running any more
--   retrying                         failed items are being replaced, so it must not end yet
--   tallied                          what it has added to its tenant's TALLY
--   linger                           for how many milliseconds an upload is kept after its latest item

-- How many of a batch's runs wait in the lane. Enough for a few claims, so workers never starve.
local WINDOW = 256

-- A batch with a budget starts with this many items in progress, and ends with as few as that.
local FIRST_ITEMS, LAST_ITEMS = 16, 4

-- While more of a batch's items than this are delayed, no further item starts. That many are enough
-- to keep whatever they wait for busy.
local MOST_DELAYED = 16

-- The id of the latest item that batch_add has accepted in this call.
local accepted_item

local function tally(batch)
  local counts, before = {}, batch.tallied or {}
  if batch.state ~= 'deleting' then
    counts = {queued = batch.queued or 0, running = batch.running or 0}
    counts.unfinished = (batch.held or 0) + counts.queued + counts.running + (batch.waiting or 0)
  end
  for _, field in ipairs({'unfinished', 'queued', 'running'}) do
    local change = (counts[field] or 0) - (before[field] or 0)
    if change ~= 0 and call('HINCRBY', TALLY .. batch.tenant, field, change) == 0 then call('HDEL', TALLY .. batch.tenant, field) end
  end
  batch.tallied = counts
end

-- One of a tenant's counts, with the changes of this call so far.
local function count_items(tenant, field)
  for _, batch in pairs(changed_batches) do
    if batch.tenant == tenant then tally(batch) end
  end
  return tonumber(call('HGET', TALLY .. tenant, field) or 0)
end

-- Puts off the deletion of an upload that is still going on.
local function keep_upload(id, batch)
  if batch.linger and batch.state == 'uploading' then call('ZADD', TIMERS, now() + batch.linger, 'delete ' .. id) end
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

-- How many items may be in progress, so that they start no faster than they can go on. Once too
-- many have been delayed, it is the number then in progress, and one more for each that has ended since.
local function paced(batch)
  if batch.state == 'cancelling' then return math.huge end
  local running = batch.running or 0
  if math.min(batch.delayed or 0, running) > MOST_DELAYED then batch.pace = running - ended_items(batch) end
  return batch.pace and math.max(batch.pace + ended_items(batch), MOST_DELAYED + 1) or math.huge
end

-- Pauses, feeds or ends a batch. It runs once per script call for each batch that changed.
local function advance_batch(id, batch)
  save(BATCH .. id, batch)
  tally(batch)
  keep_upload(id, batch)
  local state = batch.state
  if state ~= 'running' and state ~= 'paused' and state ~= 'cancelling' then return end

  if ended_items(batch) == batch.items then
    if batch.retrying then return end
    batch.resting = nil
    batch.state, batch.ended = state == 'cancelling' and 'cancelled' or 'completed', now()
    call('DEL', HELD .. id)
    call('ZREM', TIMERS, 'deadline ' .. id)
    if batch.retention then call('ZADD', TIMERS, now() + batch.retention, 'delete ' .. id) end
    return announce_batch(id, batch, 'batch.finished')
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
  local room = math.min(WINDOW, math.min(affordable(batch), paced(batch)) - (batch.running or 0))
  while (batch.held or 0) > 0 and (batch.queued or 0) < room do
    local item = call('LPOP', HELD .. id)
    local run = load(RUN .. item)
    if run.state == 'held' then -- else it was cancelled where it stood
      call('SADD', FED .. id, item)
      enqueue(item, run)
    end
  end
  tally(batch)
end

local function start_batch(id, batch)
  batch.state, batch.ended, batch.expired, batch.pace = 'running', nil, nil, nil
  changed_batches[id] = batch
  call('ZREM', TIMERS, 'delete ' .. id)
  if batch.deadline then call('ZADD', TIMERS, now() + batch.deadline, 'deadline ' .. id) end
end

-- Held items are cancelled as they pass through the window, so the cost here is bounded.
local function cancel_batch(id, batch)
  if batch.state ~= 'uploading' and batch.state ~= 'running' and batch.state ~= 'paused' then return end
  batch.state = 'cancelling'
  call('ZREM', TIMERS, 'delete ' .. id) -- an upload's
  changed_batches[id] = batch
  call('DEL', NAMES .. id)
  for _, item in ipairs(call('SMEMBERS', FED .. id)) do signal(item, load(RUN .. item), 'cancel', 'batch') end
end

-- Deletes a slice of a batch and reports whether all is gone. A timer sees to the rest.
local function delete_batch(id, batch)
  batch.state = 'deleting'
  tally(batch)
  for _ = 1, 500 do
    local item = call('RPOP', ITEMS .. id) or call('RPOP', RETIRED .. id)
    if not item then
      if batch.request then call('HDEL', REQUESTS, batch.request) end
      call('DEL', SPEC .. id, HELD .. id, NAMES .. id)
      call('ZREM', BATCHES .. batch.tenant, id)
      call('ZREM', TIMERS, 'delete ' .. id)
      erase(BATCH .. id)
      return true
    end
    delete_run(item, load(RUN .. item))
  end
  save(BATCH .. id, batch)
  call('ZADD', TIMERS, now(), 'delete ' .. id)
  return false
end

local function load_batch(tenant, id)
  local batch = load_for(tenant, BATCH .. id)
  return batch and batch.state ~= 'deleting' and batch
end

-- Acts on one of a batch's timers, and reports whether there is time for more in this call.
local function fire_batch_timer(action, id)
  local batch = load(BATCH .. id)
  if action == 'delete' then return delete_batch(id, batch) end
  if action == 'deadline' then
    batch.expired = batch.state ~= 'cancelling' or nil
    cancel_batch(id, batch)
  else -- "retried": the frontend that was replacing its failed items has gone
    batch.retrying, changed_batches[id] = nil, batch
  end
  return true
end
