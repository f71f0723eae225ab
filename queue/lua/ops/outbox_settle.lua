-- outbox_settle(endpoint, (webhook, delay)…) makes each webhook due after so many milliseconds, or
-- removes it if they are 0. One that another worker has removed stays removed.
local key = OUTBOX .. ARGV[at]
for i = at + 1, last, 2 do
  local delay = tonumber(ARGV[i + 1])
  if delay == 0 then call('ZREM', key, ARGV[i]) else call('ZADD', key, 'XX', now() + delay, ARGV[i]) end
end
return {'ok'}
