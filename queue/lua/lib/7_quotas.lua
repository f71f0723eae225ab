-- A quota is a tenant's limit on its queued runs ("runs") or its unfinished items ("items"), over all
-- partitions: see ../../quota.go. An operation that adds to one takes a bound, as two arguments:
--   most       the most that this partition may hold, or empty for any number
--   is_share   1 if that is the partition's standing share, which holds only until NEAR is set

local function near_key(quota, tenant)
  return NEAR .. quota .. ':' .. tenant
end

local function count_queued_runs(tenant)
  refile() -- so that the index and the tally agree
  return call('ZCARD', state_index(tenant, 'queued')) - count_items(tenant, 'queued')
end

-- Whether `more` items are within the bound at ARGV[at].
local function items_fit(tenant, more, at)
  if ARGV[at] == '' then return true end
  if ARGV[at + 1] == '1' and call('EXISTS', near_key('items', tenant)) == 1 then return false end
  return count_items(tenant, 'unfinished') + more <= tonumber(ARGV[at])
end

-- Per script call: at most how many runs each tenant has queued.
local depths = {}
