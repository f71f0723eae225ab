local PROBES = PREFIX .. 'probes' -- sorted set: a model or tool that is down -> when it may next be tried

-- Decides whether the calling worker may try something that is down. If it may, no other can for
-- `pause` milliseconds.
-- Replies: 0 if it may, or else the milliseconds until anyone may.
function operations.take_probe(name, pause)
  call('ZREMRANGEBYSCORE', PROBES, '-inf', now())
  local due = call('ZSCORE', PROBES, name)
  if due then return {'ok', tonumber(due) - now()} end
  call('ZADD', PROBES, now() + tonumber(pause), name)
  return {'ok', 0}
end
