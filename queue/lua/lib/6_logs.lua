-- Appends writes (see 3_runs.lua) if the log holds `after` entries, and returns how many it held.
local function append(id, run, after, at, last)
  local count = tonumber(ARGV[at])
  if count == 0 then return call('LLEN', LOG .. id) end
  -- Pushing first and undoing on a mismatch saves a command on every commit that is in order.
  local length = write_entries(id, at)
  if length ~= after then
    cut_log(id, length)
    return length
  end
  first_entries[id] = nil
  write_data(id, at, last)
  -- The caller hands the entries to its own watchers.
  if run.watchers and run.watchers ~= node then
    for watcher in string.gmatch(run.watchers, '%S+') do
      if watcher ~= node then
        for i = 1, count do
          local entry = ARGV[at + i]
          add_frame(watcher, 'e ' .. id .. ' ' .. (after + i) .. ' ' .. #entry .. '\n' .. entry)
        end
      end
    end
  end
  return length
end

-- Takes an ended run out of its session's line, and lets the next run go.
local function leave_session(id, run, affinity, guards)
  local name = session_of(run)
  local session = load_session(name)
  if not session then return end
  session.updated, session.affinity = now(), affinity or session.affinity
  if guards ~= '' then session.guards = guards end
  save(SESSION .. name, session)
  if call('LINDEX', OPEN .. name, 0) == id then
    pop(OPEN .. name)
    advance_session(name, true)
  else
    try('LREM', OPEN .. name, 1, id)
  end
  -- A retry's turn holds all that the failed run's did.
  if run.retry_of then try('HDEL', DATA .. run.retry_of, 'turn') end
end

-- It touches only cached records.
local function mark_ended(id, run, state)
  disown(run)
  move(id, run, state)
  run.ended, run.watchers, run.signals, run.affinity = now(), nil, nil, nil
  run.crashes, run.orphaned, run.claimed, run.announced, run.faults, run.fault = nil, nil, nil, nil, nil, nil
end

-- Tells a run's batch, or its session and the webhooks, that it has ended.
local function pass_on_ending(id, sequence, affinity, guards)
  local run = load(RUN .. id)
  if run.batch then
    remove_member(FED .. run.batch, id)
  else
    notify('run.finished', id, sequence)
  end
  if run.session then leave_session(id, run, affinity, guards) end
end

-- Ends a run whose log has just got its run_finished. guards, unless it is empty, replaces the
-- session's. It cannot be undone, so it comes last in its step.
local function finish(id, run, state, sequence, affinity, guards)
  local waited, signalled = run.state == 'waiting', run.signals
  mark_ended(id, run, state)
  pass_on_ending(id, sequence, affinity, guards)
  if waited then try('ZREM', TIMERS, 'wake ' .. id) end
  if signalled then try('DEL', SIGNALS .. id) end
end

-- Counts a fault against a run and queues it again. One that had already had too many could not even
-- be failed by a worker, so it is failed here, in a way that cannot break: with `entry` as its
-- run_finished if there is one and the log takes it, and otherwise by its state alone.
local function count_fault(id, run, cause, entry)
  run.faults, run.fault = (run.faults or 0) + 1, cause
  if run.faults <= MOST_FAULTS then return revoke(id, run, false) end
  for watcher in string.gmatch(run.watchers or '', '%S+') do
    add_frame(watcher, 'e ' .. id .. ' 0 0\n') -- an empty entry sends them to the log
  end
  run.claim = run.claim + 1
  mark_ended(id, run, 'failed')
  local sequence = entry and try('RPUSH', LOG .. id, entry)
  try('DEL', SIGNALS .. id)
  guard(pass_on_ending, id, sequence or 0, nil, '')
end

-- Counts bytes of this call's replies. Once it says no, each operation returns the least it can.
local replied = 0
local function room_after(size)
  replied = replied + size
  return replied < 4194304
end
