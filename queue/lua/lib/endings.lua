-- What happens when a run ends.

-- Returns the first run in a session's line, or false. Runs that are lost would never leave the line, so
-- they are removed here. The first run is queued if it has only just become first, as `is_new` says.
local function first_in_line(name, is_new)
  local id = call('LINDEX', SESSION_LINE .. name, '0')
  while id do
    local run = expect_run(id)
    if run and run.session and not ENDED[run.state] then
      if is_new and run.state == 'queued' then enqueue(id, run) end
      return id
    end
    pop(SESSION_LINE .. name)
    id = call('LINDEX', SESSION_LINE .. name, '0')
    is_new = true
  end
  return false
end

-- Returns whether a session has a run that has not ended.
function sessions.is_active(name)
  return first_in_line(name, false) or later.is_awaited_by(name)
end

-- Cancels the runs in a session's line.
function sessions.interrupt(name)
  for _, id in ipairs(call('LRANGE', SESSION_LINE .. name, '0', '-1')) do cancel_run(id, BY_INTERRUPT) end
end

-- Takes an ended run out of its session's line, and lets the next run go.
function sessions.leave(id, run, ending)
  local name = session_name(run)
  local session = load_session(name)
  if not session then return end
  session.affinity = ending.affinity or session.affinity
  session.guards = ending.guards or session.guards
  sessions.touch(run, session)
  if call('LINDEX', SESSION_LINE .. name, '0') == id then
    pop(SESSION_LINE .. name)
    first_in_line(name, true)
  else
    try('LREM', SESSION_LINE .. name, '1', id)
  end
  -- A retry's exchange holds everything that the failed run's did.
  if run.retry_of then try('HDEL', DATA .. run.retry_of, EXCHANGE_FIELD) end
end

local end_run, count_fault
do
  -- Changes only records, so that it cannot fail.
  local function mark_ended(id, run, state)
    free_place(run)
    set_state(id, run, state)
    run.ended = now()
    -- An ended run's record is kept for long, so it drops what only a live run needs.
    run.watchers, run.signals, run.affinity, run.claimed, run.announced = nil, nil, nil, nil, nil
    run.crashes, run.orphaned, run.faults, run.fault, run.budgeted = nil, nil, nil, nil, nil
    run.settings, run.steers, run.messages, run.message_bytes, run.asks = nil, nil, nil, nil, nil
    run.notified, run.tree_spent, run.tree_budget, run.has_claims, run.sealed = nil, nil, nil, nil, nil
  end

  -- Tells a run's tree and its batch, or its session and the webhooks, that it has ended.
  local function pass_on_ending(id, run, sequence, ending)
    if run.start then
      set_timer('start ' .. id, nil)
      later.stop_waiting(id, run)
    end
    if run.children then -- a worker stops them first, but this run has not ended in the usual way
      trees.cancel_children(run)
      run.children = nil
    end
    if run.parent then
      trees.report_end(run.parent, id, trees.small_entry(id, sequence, ending.entry), run.state == 'succeeded')
    end
    if run.batch then
      remove_member(OPEN_ITEMS .. run.batch, id)
    elseif not run.parent then
      notify('run.finished', id, sequence, run)
    end
    if run.session then sessions.leave(id, run, ending) end
  end

  -- Ends a run whose log has just got its run_finished, at `sequence`. `ending` is a change with the fields
  -- `to`, `affinity` and `guards`: see change.go. Its `entry` may be that run_finished. This cannot be undone, so it
  -- comes last in its step.
  function end_run(id, run, sequence, ending)
    local was_waiting, had_signals = run.state == 'waiting', run.signals
    mark_ended(id, run, ending.to)
    pass_on_ending(id, run, sequence, ending)
    if was_waiting then try('ZREM', TIMERS, 'wake ' .. id) end
    if had_signals then try('DEL', SIGNALS .. id, SIGNAL_ORDER .. id) end
  end

  -- Counts a fault against a run that could not be claimed or committed, and queues it again. Its next claim
  -- after MOST_FAULTS tells the worker to fail it. If even that has a fault, the run is failed here, in a way
  -- that cannot go wrong: `last_entry`, if given, is appended if the log takes it, and the state is set in any case.
  function count_fault(id, run, cause, last_entry)
    run.faults = (run.faults or 0) + 1
    run.fault = cause
    if run.faults <= MOST_FAULTS then return revoke(id, run) end
    for watcher in string.gmatch(run.watchers or '', '%S+') do
      send_frame(watcher, ENTRY_FRAME, id, '0', '') -- an empty entry makes watchers read the log
    end
    run.claim = run.claim + 1
    mark_ended(id, run, 'failed')
    local sequence = last_entry and try('RPUSH', LOG .. id, last_entry)
    try('DEL', SIGNALS .. id, SIGNAL_ORDER .. id)
    guard(function() pass_on_ending(id, load_run(id), sequence or 0, {}) end, id)
  end
end
