-- These run once after the store has been restored from a backup: see restore_mark.go.

-- Replies: the time of the latest restore in microseconds, or 0. Only partition 0 has it.
function operations.latest_restore()
  return {'ok', call('HGET', META, 'restored') or '0'}
end

-- Records the time of a restore, unless a worker is running. The backup lists workers too, but those have no
-- subscription.
-- Refusal: active.
function operations.mark_restored(time)
  for _, worker in ipairs(call('ZRANGE', WORKERS, '0', '-1')) do
    if call(publish, NODE .. worker, '') > 0 then return {'active'} end
  end
  call('HSET', META, 'restored', time)
  return {'ok'}
end

-- Looks at a tenant's runs in one state.
-- Replies: how many there are; the newest one's ID, or ''.
function operations.survey_state(tenant, state)
  flush_indexes()
  local index = state_index(tenant, state)
  return {'ok', call('ZCARD', index), call('ZREVRANGEBYLEX', index, '+', '-', 'LIMIT', '0', '1')[1] or ''}
end

local function queue_if_parked(id)
  local run = load_run(id)
  if not run or run.state ~= 'waiting' or run.owner then return end
  set_timer('wake ' .. id, nil)
  enqueue(id, run)
end

-- Queues a slice of a tenant's parked runs, from after an ID.
-- Replies: the ID to go on from, or '' at the end.
function operations.queue_parked(tenant, after)
  local slice = 200
  flush_indexes()
  local ids = call('ZRANGEBYLEX', state_index(tenant, 'waiting'), '(' .. after, '+', 'LIMIT', '0', slice)
  for _, id in ipairs(ids) do guard(queue_if_parked, id) end
  return {'ok', ids[slice] or ''}
end
