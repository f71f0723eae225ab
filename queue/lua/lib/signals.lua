-- A signal is a request to the worker that has a run: see package runsignal.

-- Stores a signal after the run's others, unless its key already has one, and returns whether it has. It sees to it
-- that a worker reads the signal, unless that `can_wait` until the run is next claimed.
local function add_signal(id, run, key, value, can_wait)
  if not add_field('HSETNX', SIGNALS .. id, key, value) then return false end
  if run.signals then push(SIGNAL_ORDER .. id, key) end
  run.signals = (run.signals or 0) + 1
  local answered = run.asks and string.match(key, '^([^/]+)/[%d/]+$') -- the key of an answer is a call and numbers
  if answered then update_asks(id, run, {[answered] = false}) end
  if run.owner then
    set_state(id, run, 'running', run.owner) -- it may have been waiting in place
    add_member(SIGNALLED .. run.owner, id)
    send_frame(run.owner, SIGNAL_FRAME, id, '0', '')
  elseif (run.state == 'waiting' or run.state == DELEGATING) and not can_wait then
    -- A parent that only awaits its children gets a timer from nothing but an earlier signal.
    if run.state == 'waiting' or run.signals > 1 then set_timer('wake ' .. id, nil) end
    enqueue(id, run)
  elseif run.suspended then
    enqueue(id, run)
  else
    save_run(id, run)
    if run.start then later.set_timer(id, run) end
  end
  if key == CANCEL_KEY and run.children then trees.cancel_children(run) end
  return true
end

-- Returns a run's signals as decodeSignals in signals.go reads them: keys and values, then the later keys in order.
local function read_signals(id)
  local signals = call('HGETALL', SIGNALS .. id)
  return {signals, #signals == 2 and {} or call('LRANGE', SIGNAL_ORDER .. id, '0', '-1')}
end

local function cancel_run(id, cause)
  local run = expect_run(id)
  if run and not ENDED[run.state] then add_signal(id, run, CANCEL_KEY, cause) end
end
