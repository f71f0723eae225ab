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

local function store_child(parent_id, parent, child, entries, data)
  local id, run = child.id, child.record
  local root = load_run(run.root)
  if not root or (root.tree_size or 0) + 1 >= child.max_runs then
    return add_signal(parent_id, parent, REFUSED_KEY .. id, '')
  end
  root.tree_size = (root.tree_size or 0) + 1
  save_run(run.root, root)
  parent.children = parent.children or {}
  parent.children[id] = true
  save_run(parent_id, parent)

  store_run(id, run, 'queued', entries, data)
  if run.batch then add_member(OPEN_ITEMS .. run.batch, id) end
  enqueue(id, run)
  if child.reports then trees.report(id, run, child.reports) end
  if parent.signals and call('HEXISTS', SIGNALS .. parent_id, CANCEL_KEY) == 1 then cancel_run(id, BY_PARENT) end
end

-- Does what a commit's entries mean for its tree. It must not be repeated for a resend.
local function update_tree(id, run, change, child_logs)
  if change.budget then
    run.tree_budget = next(change.budget) and change.budget or nil
    save_run(id, run)
    trees.unblock_descendants(run)
  end
  local lists = list_values(child_logs or '') -- each child's entries, and then its data
  for i, child in ipairs(change.children or {}) do store_child(id, run, child, lists[2 * i - 1], lists[2 * i]) end
  if change.reports then trees.report(id, run, change.reports, not change.is_urgent) end
  local root = change.spent and trees.load_open(run.root)
  if root then
    root.tree_spent = root.tree_spent or {}
    for field, more in pairs(change.spent) do
      root.tree_spent[field] = math.min((root.tree_spent[field] or 0) + more, MOST_SPENT)
    end
    save_run(run.root, root)
  end
end

-- Sends the webhook for a run that has begun to wait. Only a root has webhooks, and only for something new.
local function announce_wait(id, run, sequence, change)
  if run.parent then return end
  local is_new = not change.awaited
  for word in string.gmatch(change.awaited or '', '%S+') do
    is_new = is_new or not string.find(' ' .. (run.notified or '') .. ' ', ' ' .. word .. ' ', 1, true)
  end
  run.notified = change.awaited
  if is_new then notify('run.waiting', id, sequence, run) end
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
    set_state(id, run, has_unread and 'running' or change.to, node)
    if run.state == 'waiting' then announce_wait(id, run, sequence, change) end
  else
    free_place(run)
    run.affinity = change.affinity
    if change.outage and not has_unread and has_staying_item(batch_of(run), change.outage) then
      set_state(id, run, 'queued')
      set_suspended(run, change.outage)
    elseif change.to == 'queued' or has_unread or change.blocked and not trees.is_spent(run) then
      enqueue(id, run)
    elseif change.to == DELEGATING then
      set_state(id, run, DELEGATING)
    else
      set_state(id, run, 'waiting')
      if change.wake then add_scored(TIMERS, now() + change.wake, 'wake ' .. id) end
      if run.parent and (change.blocked or change.hold) then trees.set_blocked(id, run, change.hold or '') end
      announce_wait(id, run, sequence, change)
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
-- `plan`, which an entry names, and `child_logs` may be left out or ''.
-- Replies: whether the run's batch has spent its budget; whether its tree has. A child whose tree had no budget
-- is told the latter only after a change, which each of its turns is. Refusals: lost, lapsed (the plan).
function operations.commit(id, claim, after, change_json, charges, entries, data, plan, child_logs)
  after = tonumber(after)
  local run = load_run(id)
  if not run or run.claim ~= tonumber(claim) then return {'lost'} end
  if run.owner ~= node then
    -- The commit that ended this claim may be coming a second time.
    local is_resend = not run.owner and call('LLEN', LOG .. id) == after + #list_values(entries)
    return is_resend and {'ok', 0, 0} or {'lost'}
  end
  if plan and plan ~= '' and not is_plan_pinned(plan) then return {'lapsed'} end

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
  if change_json == '' then
    local is_paused = run.batch and batch_is_paused(run) and 1 or 0
    return {'ok', is_paused, run.budgeted and (trees.is_spent(run) and 1 or 0)}
  end

  local change = cjson.decode(change_json)
  if change.progress and run.crashes then
    run.crashes = nil
    save_run(id, run)
  end
  if change.unseals and run.sealed and length_before == after then
    run.sealed = nil
    save_run(id, run)
  end
  if change.asks and length_before == after then update_asks(id, run, change.asks) end
  if change.tree and length_before == after then update_tree(id, run, change.tree, child_logs) end
  local batch = run.batch and change_batch(run.batch)
  if change.hold then put_under_hold(id, run, batch, change) end
  local is_spent = batch and update_batch(id, run, batch, change)
  if batch and change.grown then note_growth(run, batch, change) end
  if ENDED[change.to or ''] then
    if entries ~= '' then change.entry = ARGV[select(2, list_bounds(entries))] end
    end_run(id, run, sequence, change)
  elseif change.to then
    change_state(id, run, sequence, change)
  end
  return {'ok', is_spent and 1 or 0, run.parent and trees.is_spent(run) and 1 or 0}
end
