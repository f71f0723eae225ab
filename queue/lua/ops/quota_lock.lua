-- quota_lock(quota, tenant, time) -> whether the caller now has the lock on a quota, for so many
-- milliseconds. A time of 0 gives it up. A holder whose subscription has gone has died, and loses it.
local key = QUOTA_LOCK .. ARGV[at] .. ':' .. ARGV[at + 1]
local holder = call('GET', key)
if holder and holder ~= node and call(publish, NODE .. holder, '') > 0 then return {'ok', 0} end
if ARGV[at + 2] == '0' then call('DEL', key) else call('SET', key, node, 'PX', ARGV[at + 2]) end
return {'ok', 1}
