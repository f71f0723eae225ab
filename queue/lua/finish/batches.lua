-- After the operations, each batch that they changed is moved on: it is paused or ended, or more of its
-- items are queued. The `if` spares all other calls the cost of defining these functions.
if next(changed_batches()) then
  -- A batch with a budget starts with FIRST_ITEMS in progress, and is allowed one more for each item that
  -- succeeds or fails. As the budget runs out it is allowed fewer, but always LAST_ITEMS.
  local FIRST_ITEMS, LAST_ITEMS = 16, 4

  local function announce(id, batch, event)
    batch.changes = (batch.changes or 0) + 1
    notify(event, id, batch.changes, batch)
  end

  local function items_paid_for(budget, spent, succeeded)
    if not budget or spent <= 0 or succeeded <= 0 then return math.huge end
    return (budget - spent) * succeeded / spent
  end

  -- Returns how many items may be in progress under the budget. Each of them can have a call in flight when
  -- the budget runs out, so they are no more than the rest of it would pay for at the price so far.
  local function most_affordable(batch)
    if batch.state == 'cancelling' or not (batch.max_tokens or batch.max_cost) then return math.huge end
    local succeeded = batch.succeeded or 0
    local most = math.min(
      FIRST_ITEMS + succeeded + (batch.failed or 0) - (batch.invalid or 0),
      items_paid_for(batch.max_tokens, (batch.input or 0) + (batch.output or 0), succeeded),
      items_paid_for(batch.max_cost, batch.cost or 0, succeeded))
    return math.max(most, LAST_ITEMS)
  end

  -- This is for a batch that counts unstarted items although their list is empty. The list is rebuilt from
  -- ITEMS and the items' descendants. If that yields no unstarted item either, those are lost, and count as failed.
  local function rebuild_unstarted(id, batch)
    report(UNSTARTED_ITEMS .. id .. ' lacks items')
    if batch.refilled then
      batch.failed = (batch.failed or 0) + batch[UNSTARTED]
      batch[UNSTARTED] = 0
      batch.refilled = nil
    else
      local items = call('LRANGE', ITEMS .. id, '0', '-1')
      for _, child in ipairs(call('HKEYS', trees.PARENTS)) do
        local run = peek_record(RUN .. child, is_run)
        if run and run.batch == id and run.state == UNSTARTED then push(UNSTARTED_ITEMS .. id, child) end
      end
      in_slices(call, 'RPUSH', UNSTARTED_ITEMS .. id, items, 1, #items)
      batch.refilled = true
    end
  end

  -- Queues unstarted items until `most` are queued. If that takes too long, a timer goes on with it.
  local function queue_items(id, batch, most)
    for _ = 1, 4 * WINDOW do
      if (batch[UNSTARTED] or 0) <= 0 or (batch.queued or 0) >= most then return end
      local item = pop(UNSTARTED_ITEMS .. id)
      if not item then
        rebuild_unstarted(id, batch)
        break
      end
      local run = load_run(item)
      if not run and call('ZSCORE', state_index(batch.tenant, UNSTARTED), item) then
        run = replace_lost_run(item, batch.tenant, UNSTARTED, id)
      end
      if run and run.state == UNSTARTED then -- otherwise it was cancelled before it started
        batch.refilled = nil
        add_member(OPEN_ITEMS .. id, item)
        enqueue(item, run)
      end
    end
    set_timer('advance ' .. id, now())
  end

  -- Queues the items that were suspended for an outage, once no item stays on a worker for that outage.
  local function resume_suspended(id, batch)
    local outages_over = {}
    for outage in pairs(batch.staying) do
      if not has_staying_item(batch, outage) then
        outages_over[outage] = true
        batch.staying[outage] = nil
      end
    end
    if not next(batch.staying) then batch.staying = nil end
    if not next(outages_over) then return end
    for _, item in ipairs(call('SMEMBERS', OPEN_ITEMS .. id)) do
      local run = load_run(item)
      if run and run.suspended and outages_over[run.suspended] then enqueue(item, run) end
    end
  end

  -- A batch begins with an allowance of nothing, which the next allotment raises: see allowances.go.
  local function open_allowance(id, batch)
    if batch.allowance then return end
    batch.allowance = 0
    add_member(ACTIVE_BATCHES, id)
  end

  local function close_allowance(id, batch)
    batch.allowance, batch.short_since = nil, nil
    try('SREM', ACTIVE_BATCHES, id) -- an allotment removes what is left
  end

  local function end_batch(id, batch)
    batch.state = batch.state == 'cancelling' and 'cancelled' or 'completed'
    batch.ended = now()
    batch.resting, batch.counted, batch.delayed, batch.delay = nil, nil, nil, nil
    set_timer('deadline ' .. id, nil)
    if batch.retention then set_timer('delete ' .. id, time_after(batch.retention)) end
    announce(id, batch, 'batch.finished')
    close_allowance(id, batch)
    try('DEL', UNSTARTED_ITEMS .. id)
  end

  -- The calls in flight may yet complete the batch, so the pause is announced only once none is running.
  local function pause_batch(id, batch)
    batch.state = 'paused'
    if not batch.resting and (batch.running or 0) == 0 then
      batch.resting = true
      announce(id, batch, 'batch.paused')
      close_allowance(id, batch)
    end
  end

  local function advance_batch(id)
    local batch = load_batch(id)
    if not batch then return end -- a later operation deleted it
    if batch.staying then resume_suspended(id, batch) end
    tally(id, batch)
    keep_upload(id, batch)
    if batch.state ~= 'running' and batch.state ~= 'paused' and batch.state ~= 'cancelling' then return end

    if ended_items(batch) >= batch.items then
      if not batch.retrying then end_batch(id, batch) end
    elseif batch.state ~= 'cancelling' and is_over_budget(batch) then
      pause_batch(id, batch)
    else
      if batch.state == 'paused' then batch.state = 'running' end
      batch.resting = nil
      local most_in_progress = math.min(most_affordable(batch), most_at_pace(batch))
      open_allowance(id, batch)
      local most_with_room = room_for_items(batch) + (batch.suspended or 0) -- those count among the queued
      queue_items(id, batch, math.min(WINDOW, most_in_progress - (batch.running or 0), most_with_room))
      tally(id, batch)
    end
  end

  for id in pairs(changed_batches()) do
    local advanced = guard(advance_batch, id)
    if not advanced then try('ZADD', TIMERS, now() + 1000, 'advance ' .. id) end
  end
end
