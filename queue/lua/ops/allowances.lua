-- An allotment shares the store's room among the active batches: see allowances.go.

-- Replies: whether the partition has active batches whose allowances are due to be renewed.
function operations.check_allotment()
  local is_due = call('EXISTS', ACTIVE_BATCHES) == 1 and now() >= tonumber(call('HGET', META, 'allot_at') or 0)
  return {'ok', is_due and 1 or 0}
end

local function read_room_need(id)
  local batch = load_batch(id)
  if not batch or not batch.allowance then
    call('SREM', ACTIVE_BATCHES, id)
    return nil
  end
  local room, size, is_guess, reserved = room_for_items(batch)
  local to_start = (batch[UNSTARTED] or 0) + (batch.queued or 0) - (batch.suspended or 0)
  local wants_room = batch.state == 'running' and to_start > 0
  return {
    id, wants_room and 1 or 0, items_in_progress(batch), reserved, size, is_guess and 1 or 0,
    batch.grown or 0, batch.allowance, room <= 0 and 1 or 0, batch.short_since and 1 or 0,
  }
end

-- Replies: a list with the fields of a roomNeed for each active batch.
function operations.read_room_needs()
  local needs = {}
  for _, id in ipairs(call('SMEMBERS', ACTIVE_BATCHES)) do
    local ok, need = guard(read_room_need, id)
    if ok then needs[#needs + 1] = need end
  end
  return {'ok', needs}
end

local function set_allowance(id, allowance, is_short)
  local batch = load_batch(id)
  if not batch or not batch.allowance then return end -- it has ended or paused since it was read
  change_batch(id)
  batch.allowance = tonumber(allowance)
  batch.short_since = is_short == '1' and (batch.short_since or now()) or nil
end

-- Stores allowances, each a list of the arguments of set_allowance. The next are due in `pause` milliseconds.
function operations.set_allowances(pause, allowances)
  call('HSET', META, 'allot_at', now() + pause)
  for _, allowance in ipairs(list_values(allowances)) do guard(set_allowance, unpack(list_values(allowance))) end
  return {'ok'}
end
