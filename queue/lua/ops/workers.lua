local function requeue(id, tenant)
  local run = load_queued(id, tenant)
  if run then enqueue(id, run) end
end

local function empty_lane(tenant, class)
  local ids = take_from_lane(class, tenant, call('XLEN', lane_key(class, tenant)) + 1)
  for _, id in ipairs(ids) do guard(requeue, id, tenant) end
end

-- Moves the runs that wait for one particular worker to the common lanes.
local function stop_accepting(worker)
  if call('SREM', ACCEPTING, worker) == 0 then return end
  for _, class in ipairs({'to-' .. worker, 'items-' .. worker}) do
    for _, tenant in ipairs(try('ZRANGE', READY .. class, '0', '-1') or {}) do guard(empty_lane, tenant, class) end
  end
end

-- Returns how much a worker's death counts against one of its runs: see crashes.go.
local function blame_for(run, death)
  local is_past_quarantine = (run.crashes or 0) >= ALONE_CRASHES and run.claimed
    and death.time - run.claimed > QUARANTINE
  return is_past_quarantine and death.runs > 1 and SHARED_BLAME or 1
end

local function take_back(id, worker, death)
  local run = expect_run(id)
  if not run or run.owner ~= worker then return end
  if death then
    run.crashes = (run.crashes or 0) + blame_for(run, death)
    run.orphaned = true
  end
  revoke(id, run)
end

-- Removes a worker and queues its runs again. It is removed even if some cannot be; a sweep finds those.
local function remove_worker(worker, has_died)
  flush_indexes()
  guard(stop_accepting, worker)
  local ids = try('SMEMBERS', OWNED .. worker) or {}
  local death = has_died and {time = tonumber(call('ZSCORE', WORKERS, worker) or 0), runs = #ids}
  for _, id in ipairs(ids) do guard(take_back, id, worker, death) end
  call('ZREM', WORKERS, worker)
  call('DEL', SIGNALLED .. worker, OWNED .. worker)
end

local function remove_dead_workers(lease)
  local late = call('ZRANGEBYSCORE', WORKERS, '-inf', now() - SILENCE, 'WITHSCORES')
  for i = 1, #late, 2 do
    if views.is_dead(late[i], late[i + 1], lease) then guard(remove_worker, late[i], true) end
  end
end

-- Queues a run whose start time has come, as if it had been created just now.
local function start_run(id)
  local run = expect_run(id)
  if not run or not run.start then return end
  if not run.session then
    later.stop_waiting(id, run)
    return enqueue(id, run)
  end
  local name = session_name(run)
  local session = load_session(name)
  if session then
    sessions.touch(run, session)
  else
    sessions.begin(run.tenant, run.session, sessions.record_for(run))
  end
  local is_busy = first_in_line(name, false)
  if is_busy and run.interrupts and not later.is_cancelled(id, run) then sessions.interrupt(name) end
  later.stop_waiting(id, run)
  push(SESSION_LINE .. name, id)
  if not is_busy then enqueue(id, run) end
end

-- Answers a call with the claim on it, unless it has its answer: see call_claims.go.
local function let_claim_lapse(id, key)
  local run = load_run(id)
  local claim = run and not ENDED[run.state] and call('HGET', SIGNALS .. id, key .. CLAIM_SUFFIX)
  if claim and add_signal(id, run, key, claim) then trees.relay_answer(run, key, claim) end
end

-- Acts on a timer, and returns whether this call has time for more.
local function fire(timer)
  local action, id = string.match(timer, '(%S+) (%S+)')
  if not action then return true end
  if action == 'wake' then
    local run = expect_run(id)
    if run and (run.state == 'waiting' or run.state == DELEGATING) and not run.owner then enqueue(id, run) end
    return true
  end
  if action == 'lapse' then
    let_claim_lapse(string.match(id, '([^/]+)/(.+)'))
    return true
  end
  if action == 'start' then
    start_run(id)
    return true
  end
  local batch = change_batch(id) -- this has it advanced, which is all that the action 'advance' is for
  if not batch then return true end
  if action == 'delete' then return delete_some_of_batch(id, batch) end
  if action == 'deadline' then
    batch.expired = batch.state ~= 'cancelling' or nil
    cancel_batch(id, batch)
  elseif action == 'retried' then -- the frontend that was replacing its failed items has gone
    batch.retrying = nil
  end
  return true
end

-- Returns when more timers are due: 'now', 'soon', or '' if none is within SOON milliseconds.
local function fire_due_timers()
  local MOST = 500
  local timers = try('ZRANGEBYSCORE', TIMERS, '-inf', now() + SOON, 'WITHSCORES', 'LIMIT', '0', MOST) or {}
  for position = 1, #timers, 2 do
    local timer = timers[position]
    if tonumber(timers[position + 1]) > now() then return 'soon' end
    call('ZREM', TIMERS, timer)
    local fired, has_time = guard(fire, timer)
    if not fired then
      call('ZADD', TIMERS, now() + 1000, timer)
    elseif not has_time then
      return 'soon'
    end
  end
  return #timers == 2 * MOST and 'now' or ''
end

-- Renews the calling worker's lease, takes back the runs of dead workers, and fires the timers that are due.
-- A worker that has lately been cut off from Redis passes a `lease` of 0, and declares no other dead.
-- `owned_count` is how many runs the worker thinks that it has.
-- Replies: when more timers are due, whether runs wait for it, its runs with unread signals, whether the count is
-- wrong, and if so its runs.
function operations.heartbeat(is_accepting, lease, owned_count)
  lease = tonumber(lease)
  -- If this worker's own heartbeat is late, Redis may have been frozen, and then every worker looks late.
  local is_punctual = now() - tonumber(call('ZSCORE', WORKERS, node) or 0) <= lease / 2
  call('ZADD', WORKERS, now(), node)
  if is_accepting == '1' then call('SADD', ACCEPTING, node) else guard(stop_accepting, node) end
  if lease > 0 and is_punctual then remove_dead_workers(lease) end
  local timers_due = fire_due_timers()

  flush_indexes()
  local runs_wait = call('EXISTS', READY .. 'interactive', READY .. 'batch', READY .. SUSPECT, READY .. ALONE,
    READY .. 'to-' .. node, READY .. 'items-' .. node)
  local signalled = call('SMEMBERS', SIGNALLED .. node)
  if call('SCARD', OWNED .. node) == tonumber(owned_count) then return {'ok', timers_due, runs_wait, signalled, 0} end
  return {'ok', timers_due, runs_wait, signalled, 1, call('SMEMBERS', OWNED .. node)}
end

-- Removes the calling worker and queues the runs that it still has. That counts as no crash.
function operations.leave()
  remove_worker(node, false)
  return {'ok'}
end

-- Queues a run that the calling worker has claimed without knowing it, because the claim's reply was lost.
function operations.revoke(id)
  local run = load_run(id)
  if run and run.owner == node then
    revoke(id, run)
  elseif call('SREM', OWNED .. node, id) == 1 and not run then
    report_missing(RUN .. id)
  end
  return {'ok'}
end

-- Tells every worker that runs may be waiting.
function operations.wake_all_workers()
  call(publish, FLEET, WORK_TOPIC)
  return {'ok'}
end

-- Replies: whether a worker has died and has not been removed yet, or there is none.
function operations.lacks_workers(lease)
  local late = call('ZRANGEBYSCORE', WORKERS, '-inf', now() - SILENCE, 'WITHSCORES')
  for i = 1, #late, 2 do
    if views.is_dead(late[i], late[i + 1], lease) then return {'ok', 1} end
  end
  return {'ok', views.has_live_worker(lease) and 0 or 1}
end

-- Replies: whether any worker is alive.
function operations.has_living_worker(lease)
  local workers = call('ZRANGE', WORKERS, '0', '-1', 'WITHSCORES')
  for i = #workers - 1, 1, -2 do
    if not views.is_dead(workers[i], workers[i + 1], lease) then return {'ok', 1} end
  end
  return {'ok', 0}
end

-- Replies: the workers that have a lease.
function operations.list_workers()
  return {'ok', call('ZRANGE', WORKERS, '0', '-1')}
end

-- Does nothing. A process that is no worker sends it in place of a heartbeat, to learn whether Redis is there.
function operations.ping()
  return {'ok'}
end
