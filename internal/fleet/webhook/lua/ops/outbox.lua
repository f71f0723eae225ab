-- The queue's script adds to OUTBOX, in the same step as the change that a webhook reports.

-- Takes up to `count` of an endpoint's webhooks that are due. Unless they are settled first, they are
-- due again after `lease` milliseconds.
-- Replies: the time, the list of webhooks.
function operations.take_webhooks(endpoint, count, lease)
  local outbox = OUTBOX .. endpoint
  local due = call('ZRANGEBYSCORE', outbox, '-inf', now(), 'LIMIT', 0, count)
  for _, webhook in ipairs(due) do call('ZADD', outbox, now() + tonumber(lease), webhook) end
  redis.pcall('SADD', HOOKED, endpoint) -- for erasure, since an outbox outlasts its endpoint; a full Redis refuses it
  return {'ok', now(), due}
end

-- Makes a webhook due again after `delay` milliseconds, or removes it if that is 0. One that another
-- worker has removed stays removed.
function operations.settle_webhook(endpoint, webhook, delay)
  if delay == '0' then
    call('ZREM', OUTBOX .. endpoint, webhook)
  else
    call('ZADD', OUTBOX .. endpoint, 'XX', now() + tonumber(delay), webhook)
  end
  return {'ok'}
end
