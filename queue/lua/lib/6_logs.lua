-- Appends writes (see 3_runs.lua) if the log holds `after` entries, and returns how many it held.
local function append(id, run, after, at, last)
  local count = tonumber(ARGV[at])
  if count == 0 then return call('LLEN', LOG .. id) end
  -- Pushing first and undoing on a mismatch saves a command on every commit that is in order.
  local length = write_entries(id, at) - count
  if length ~= after then
    call('LTRIM', LOG .. id, 0, length - 1)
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
          add_to(frames, watcher, 'e ' .. id .. ' ' .. (after + i) .. ' ' .. #entry .. '\n' .. entry)
        end
      end
    end
  end
  return length
end

-- Ends a run whose log has just got its run_finished, and lets its session's next run go. guards,
-- unless it is empty, replaces the session's.
local function finish(id, run, state, sequence, affinity, guards)
  if run.state == 'waiting' then call('ZREM', TIMERS, 'wake ' .. id) end
  if run.signals then call('DEL', SIGNALS .. id) end
  disown(run)
  move(id, run, state)
  run.ended, run.watchers, run.signals, run.affinity = now(), nil, nil, nil
  run.crashes, run.orphaned, run.claimed = nil, nil, nil
  if run.batch then
    call('SREM', FED .. run.batch, id)
  else
    notify('run.finished', id, sequence)
  end
  if run.session then
    local name = session_of(run)
    local session = load(SESSION .. name)
    session.updated, session.affinity = now(), affinity or session.affinity
    if guards ~= '' then session.guards = guards end
    save(SESSION .. name, session)
    -- A retry's turn holds all that the failed run's did.
    if run.retry_of then call('HDEL', DATA .. run.retry_of, 'turn') end
    local was_first = call('LINDEX', OPEN .. name, 0) == id
    call('LREM', OPEN .. name, 1, id)
    local following = was_first and call('LINDEX', OPEN .. name, 0)
    if following then enqueue(following, load(RUN .. following)) end
  end
end

-- Counts bytes of this call's replies. Once it says no, each operation returns the least it can.
local replied = 0
local function room_after(size)
  replied = replied + size
  return replied < 4194304
end

-- Per script call: how many runs each tenant has queued.
local depths = {}
