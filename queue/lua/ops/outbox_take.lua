-- outbox_take(endpoint, count, lease) -> the time, and up to `count` of an endpoint's webhooks that
-- are due. They fall due again after `lease` milliseconds, unless they are settled first.
local key = OUTBOX .. ARGV[at]
local due = call('ZRANGEBYSCORE', key, '-inf', now(), 'LIMIT', 0, ARGV[at + 1])
for _, webhook in ipairs(due) do call('ZADD', key, now() + tonumber(ARGV[at + 2]), webhook) end
return {'ok', now(), due}
