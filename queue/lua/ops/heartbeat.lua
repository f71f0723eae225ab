-- heartbeat(accepting, lease, silence, owned) -> whether runs wait, the caller's signalled runs,
-- and, unless it owns exactly `owned` runs, a list of those that it does.
-- It also fires the timers that are due and takes back the runs of dead workers: those whose last
-- heartbeat is older than `lease`, or than `silence` if their subscription has gone as well.
-- A caller that has itself been out of touch passes a lease of 0, and judges no one.
local lease, silence = tonumber(ARGV[at + 1]), tonumber(ARGV[at + 2])
-- This call may have sat in a socket while Redis was frozen, and then everyone looks late.
if now() - tonumber(call('ZSCORE', WORKERS, node) or 0) > lease / 2 then lease = 0 end
call('ZADD', WORKERS, now(), node)
if ARGV[at] == '1' then call('SADD', ACCEPTING, node) else guard(stop_accepting, node) end

if lease > 0 then
  local late = call('ZRANGEBYSCORE', WORKERS, '-inf', now() - silence, 'WITHSCORES')
  for i = 1, #late, 2 do
    if tonumber(late[i + 1]) < now() - lease or call(publish, NODE .. late[i], '') == 0 then
      guard(remove_worker, late[i], true)
    end
  end
end

-- Reports whether there is time for more timers in this call.
local function fire(timer)
  local action, id = string.match(timer, '(%S+) (%S+)')
  if not action then return true end
  if action ~= 'wake' then return fire_batch_timer(action, id) end
  local run = expect(RUN .. id)
  if run and run.state == 'waiting' and not run.owner then enqueue(id, run) end
  return true
end

for _, timer in ipairs(try('ZRANGEBYSCORE', TIMERS, '-inf', now(), 'LIMIT', 0, 500) or {}) do
  call('ZREM', TIMERS, timer)
  local fired, more = guard(fire, timer)
  if not fired then
    call('ZADD', TIMERS, now() + 1000, timer)
  elseif not more then
    break
  end
end

refile()
local waiting = call('EXISTS', READY .. 'interactive', READY .. 'batch', READY .. 'suspect', READY .. 'alone',
  READY .. 'to-' .. node, READY .. 'items-' .. node)
local reply = {'ok', waiting, call('SMEMBERS', SIGNALLED .. node)}
if call('SCARD', OWNED .. node) ~= tonumber(ARGV[at + 3]) then reply[4] = call('SMEMBERS', OWNED .. node) end
return reply
