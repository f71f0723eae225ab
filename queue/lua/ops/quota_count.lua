-- quota_count(quota, tenant, near) -> how much of a quota this partition holds, and whether its share
-- is withdrawn. With `near` 1 it withdraws the share first, and with 0 it gives it back.
local quota, tenant, near = ARGV[at], ARGV[at + 1], ARGV[at + 2]
local key = near_key(quota, tenant)
if near == '1' then
  call('SET', key, 1)
elseif near == '0' then
  call('DEL', key)
end
return {'ok', quota == 'runs' and count_queued_runs(tenant) or count_items(tenant, 'unfinished'), call('EXISTS', key)}
