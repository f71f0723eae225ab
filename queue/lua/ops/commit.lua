-- `change` is what a commit does besides appending. change.go describes its fields.

-- Adds what an item's entries spent to its batch, and returns whether that is now over its budget.
local function update_batch(id, run, batch, change)
  -- The serial is in the same record as the sums. So a resend is counted once, whatever became of the first sending.
  local counted = batch.counted or {}
  if (change.serial or 0) > (counted[node] or 0) then
    counted[node] = change.serial
    batch.counted = counted
    for _, field in ipairs({'input', 'output', 'cost', 'unknown', 'denied'}) do
      batch[field] = math.min((batch[field] or 0) + (change[field] or 0), MOST_SPENT)
    end
  end
  if change.delay then set_delay(id, run, change.delay) end
  return batch.state ~= 'cancelling' and is_over_budget(batch)
end

-- Notes how many bytes an item has added to the store: see room_for_items.
local function note_growth(run, batch, change)
  local grown = (run.grown or 0) + change.grown
  local largest = batch.largest or 0
  if change.to == 'succeeded' then largest = math.floor(largest * 15 / 16) end -- so that one outlier is forgotten
  batch.largest = math.max(largest, grown)
  if change.to and ENDED[change.to] then
    batch.grown = (batch.grown or 0) + grown
    run.grown = nil
  elseif change.to and change.to ~= 'running' and not change.in_place then -- the next claim counts from 0
    run.grown = grown
  end
end

-- Lists a run that is being parked, and its batch if it has one, as waiting for a monthly budget: see holds.lua.
local function put_under_hold(id, run, batch, change)
  if change.to == 'waiting' then add_scored(USAGE .. 'held', '0', change.hold .. '\n' .. id) end
  if batch and batch.hold ~= change.hold then
    add_scored(USAGE .. 'held', '0', change.hold .. '\n' .. run.batch)
    batch.hold = change.hold
  end
end

-- Makes the change of state of a run that has not ended. One with unread signals must not begin to wait,
-- because nothing would wake it.
local function change_state(id, run, sequence, change)
  local has_unread = (run.signals or 0) ~= (change.signals_seen or 0)
  if change.to == 'running' then
    remove_member(WAITING_IN_PLACE .. run.tenant, id) -- a process of release 0.1.0 that signalled it has not done so
    set_state(id, run, 'running', node)
  elseif change.in_place then
    if run.announced == sequence then return end -- a resend
    run.announced = sequence
    set_state(id, run, has_unread and 'running' or 'waiting', node)
    if not has_unread then notify('run.waiting', id, sequence, run) end
  else
    free_place(run)
    run.affinity = change.affinity
    if change.outage and not has_unread and has_staying_item(batch_of(run), change.outage) then
      set_state(id, run, 'queued')
      set_suspended(run, change.outage)
    elseif change.to == 'queued' or has_unread then
      enqueue(id, run)
    else
      set_state(id, run, 'waiting')
      if change.wake then add_scored(TIMERS, now() + change.wake, 'wake ' .. id) end
      notify('run.waiting', id, sequence, run)
    end
  end
end

-- Returns whether a run may begin to refer to a plan: see plans.lua. No pin lapses in a call that has commits.
local pinned_plans = {}
local function is_plan_pinned(hash)
  pinned_plans[hash] = pinned_plans[hash] or call('HEXISTS', META, 'plan_pin:' .. hash) == 1
  return pinned_plans[hash]
end

-- Appends to the log of a run that the calling worker has claimed, if the log holds `after` entries, and makes
-- a change, which is JSON or ''. `charges` is what the entries add to the ledger, as JSON or ''. A resend
-- appends and charges nothing, and makes only what the records lack of the change.
-- Replies: whether the run's batch has spent its budget. Refusals: lost, lapsed (the `plan` that an entry names).
function operations.commit(id, claim, after, change_json, charges, entries, data, plan)
  after = tonumber(after)
  local run = load_run(id)
  if not run or run.claim ~= tonumber(claim) then return {'lost'} end
  if run.owner ~= node then
    -- The commit that ended this claim may be coming a second time.
    local is_resend = not run.owner and call('LLEN', LOG .. id) == after + #list_values(entries)
    return is_resend and {'ok', 0} or {'lost'}
  end
  if plan and not is_plan_pinned(plan) then return {'lapsed'} end

  local length_before, sequence = append(id, run, after, entries, data)
  if length_before ~= after then
    if length_before ~= sequence then return {'lost'} end
    write_data(id, data) -- it is a resend
  elseif charges ~= '' then
    ledger.charge(charges)
  end
  if run.orphaned and sequence > after then
    run.orphaned = nil
    save_run(id, run)
  end
  if change_json == '' then return {'ok', run.batch and batch_is_paused(run) and 1 or 0} end

  local change = cjson.decode(change_json)
  if change.progress and run.crashes then
    run.crashes = nil
    save_run(id, run)
  end
  local batch = run.batch and change_batch(run.batch)
  if change.hold then put_under_hold(id, run, batch, change) end
  local is_spent = batch and update_batch(id, run, batch, change)
  if batch and change.grown then note_growth(run, batch, change) end
  if ENDED[change.to or ''] then
    end_run(id, run, sequence, change)
  elseif change.to then
    change_state(id, run, sequence, change)
  end
  return {'ok', is_spent and 1 or 0}
end
