-- The rules of batches that several operations need. finish/batches.lua has those that move a batch on.

-- How many of a batch's items may wait in lanes. That is enough for a few claims, so workers never run dry.
local WINDOW = 256

-- Returns when one of a batch's durations will have passed. Release 0.1.0 stored the longest with the wrong sign.
local function time_after(duration)
  return now() + math.abs(duration)
end

-- Puts off the deletion of an upload that is still going on.
local function keep_upload(id, batch)
  if batch.linger and batch.state == 'uploading' then set_timer('delete ' .. id, time_after(batch.linger)) end
end

local function is_over_budget(batch)
  return batch.hold or batch.max_tokens and (batch.input or 0) + (batch.output or 0) >= batch.max_tokens
    or batch.max_cost and (batch.cost or 0) >= batch.max_cost
end

local function ended_items(batch)
  return (batch.succeeded or 0) + (batch.failed or 0) + (batch.cancelled or 0)
end

local function items_in_progress(batch)
  return (batch.running or 0) + (batch.suspended or 0)
end

-- Returns how many items may be in progress, so that they start no faster than they can go on. There is
-- no limit until too many are delayed at once. From then on, it is the number that were in progress at
-- that time, plus one for each item that has ended since. So two items start for each that ends, until
-- too many are delayed again, and the batch settles at the pace of its slowest model or tool.
local function most_at_pace(batch)
  local MOST_DELAYED = 16 -- that many are enough to keep busy whatever they wait for
  if batch.state == 'cancelling' then return math.huge end
  local in_progress, delayed = items_in_progress(batch), (batch.delayed or 0) + (batch.suspended or 0)
  if math.min(delayed, in_progress) > MOST_DELAYED then batch.pace = in_progress - ended_items(batch) end
  if not batch.pace then return math.huge end
  return math.max(batch.pace + ended_items(batch), MOST_DELAYED + 1)
end

-- Returns how many more items the batch's allowance lets start, which may be negative. It also returns the bytes
-- that an item is expected to add, whether that is only a guess, and the bytes kept for the items that have started.
--
-- The guess fades as items get through their work. One that has failed may have done none, so it does not count.
-- Any number of items can wait for an answer, so only the size that has been seen is kept for those.
local function room_for_items(batch)
  local waiting = batch.waiting or 0
  local guess = math.max(FIRST_ITEM_SIZE / (1 + (batch.succeeded or 0) + waiting), LEAST_ITEM_SIZE)
  local average = (batch.grown or 0) / math.max(ended_items(batch) - (batch.invalid or 0), 1)
  local seen = math.ceil(math.max(batch.largest or 0, average))
  local size = math.ceil(math.max(guess, seen))
  local reserved = items_in_progress(batch) * size + (waiting + (batch[DELEGATING] or 0)) * seen
  local count = math.floor(((batch.allowance or 0) - (batch.grown or 0) - reserved) / size)
  if batch.state == 'cancelling' then count = math.huge end -- a cancelled item adds next to nothing
  return count, size, guess > seen, reserved
end

-- Returns whether some item stays on its worker to notice the end of an outage: see suspend.go.
local function has_staying_item(batch, outage)
  local id = batch and batch.staying and batch.staying[outage]
  local run = id and load_run(id)
  return run and run.stays == outage
end

local function start_batch(id)
  local batch = change_batch(id)
  batch.state = 'running'
  batch.ended, batch.expired, batch.pace, batch.hold = nil, nil, nil, nil -- a retry starts an ended batch again
  set_timer('delete ' .. id, nil)
  if batch.deadline then set_timer('deadline ' .. id, time_after(batch.deadline)) end
end

-- Only the open items are cancelled here, which bounds the cost. The unstarted ones are queued as usual,
-- and each is cancelled when it is claimed.
local function cancel_batch(id, batch)
  if batch.state ~= 'uploading' and batch.state ~= 'running' and batch.state ~= 'paused' then return end
  change_batch(id).state = 'cancelling'
  set_timer('delete ' .. id, nil) -- the timer of an unfinished upload
  local items = call('SMEMBERS', OPEN_ITEMS .. id)
  try('DEL', CUSTOM_IDS .. id)
  for _, item in ipairs(items) do guard(cancel_run, item, BY_BATCH) end
end
