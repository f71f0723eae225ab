-- Counts this partition's part of a quota. First it may withdraw the partition's share or give it back, as
-- `share_change` says: 'withdraw', 'restore' or ''.
-- Replies: the count, whether the share is withdrawn.
function operations.count_quota(quota, tenant, share_change)
  local withdrawn = share_withdrawn_key(quota, tenant)
  if share_change == 'withdraw' then
    call('SET', withdrawn, '1')
  elseif share_change == 'restore' then
    call('DEL', withdrawn)
  end
  local count = quota == RUNS_QUOTA and count_queued_runs(tenant) or count_items(tenant, 'unfinished')
  return {'ok', count, call('EXISTS', withdrawn)}
end

-- Takes the lock on a quota for so many milliseconds, or with 0 gives it up. A process whose subscription is
-- gone has died, and loses the lock at once.
-- Replies: whether the lock was free, or the calling process's own.
function operations.lock_quota(quota, tenant, millis)
  local lock = QUOTA_LOCK .. quota .. ':' .. tenant
  local holder = call('GET', lock)
  if holder and holder ~= node and call(publish, NODE .. holder, '') > 0 then return {'ok', 0} end
  if millis == '0' then call('DEL', lock) else call('SET', lock, node, 'PX', millis) end
  return {'ok', 1}
end
