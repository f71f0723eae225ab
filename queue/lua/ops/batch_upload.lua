-- In these operations, `most` and `is_share` bound the tenant's unfinished items: see lib/quotas.lua.

-- Stores a batch with no items, if `count` items would fit. A repeated request gets its earlier batch.
-- `asked` is as for must_ask_history.
-- Replies: the batch's ID. Refusals: moved, conflict, full, queue_full.
function operations.create_batch(id, record, spec, asked, store_is_full, count, most, is_share)
  if load_batch(id) then return {'ok', id} end -- a resend
  local batch = cjson.decode(record)
  local earlier_id = batch.request and call('HGET', REQUESTS, batch.request)
  if earlier_id then
    local earlier = load_batch(earlier_id)
    if earlier then return earlier.fingerprint == batch.fingerprint and {'ok', earlier_id} or {'conflict'} end
    report_missing(BATCH .. earlier_id)
  elseif batch.request and must_ask_history(subject('request', '', batch.request), asked) then
    return {'moved'}
  end
  if store_is_full == '1' then return {'full'} end
  if not items_fit(batch.tenant, tonumber(count), most, is_share) then return {'queue_full'} end

  batch.state = 'uploading'
  batch.items = 0
  batch.created = now()
  save_record(BATCH .. id, batch)
  keep_upload(id, batch)
  call('SET', SPEC .. id, spec)
  undo_with('DEL', SPEC .. id)
  add_scored(BATCHES .. batch.tenant, '0', id)
  note_tenant(batch.tenant)
  if batch.request then call('HSET', REQUESTS, batch.request, id) end
  return {'ok', id}
end

-- Stores one item as an unstarted run, or an invalid one as a failed run. It returns nil, or the word for a refusal.
local function add_item(index, most, is_share, id, record, custom_id, is_invalid, store_is_full, entries, data)
  local run = cjson.decode(record)
  local batch = load_batch_for(run.tenant, run.batch)
  if not batch then return 'missing' end
  if index < batch.items then -- an upload is being resumed, or this is a resend
    local stored_id = call('LINDEX', ITEMS .. run.batch, index)
    if batch.moved and not load_run(stored_id) then return 'moved' end
    local stored = expect_run(stored_id)
    return stored and stored.fingerprint ~= run.fingerprint and 'conflict' or nil
  end
  if batch.state ~= 'uploading' then return 'conflict' end
  if index > batch.items then return 'gap' end
  if store_is_full == '1' then return 'full' end
  if not items_fit(run.tenant, 1, most, is_share) then return 'queue_full' end
  if not add_field('HSETNX', CUSTOM_IDS .. run.batch, custom_id, index) then return 'duplicate' end
  batch.items = index + 1
  push(ITEMS .. run.batch, id)
  if is_invalid == '1' then
    batch.invalid = (batch.invalid or 0) + 1
    run.ended = now()
    store_run(id, run, 'failed', entries, data)
  else
    push(UNSTARTED_ITEMS .. run.batch, id)
    store_run(id, run, UNSTARTED, entries, data)
  end
  return nil
end

-- Stores items from an index on. Each is a list of the last seven arguments of add_item. One that is already
-- stored must have the same content. It stops at the first refusal, since the rest may be from the wrong file.
-- Replies, also with a refusal: how many items it accepted.
-- Refusals: missing, moved (the stored item is in history), conflict, gap, full, queue_full, duplicate.
function operations.add_items(first_index, most, is_share, items)
  local accepted = 0
  for _, item in ipairs(list_values(items)) do
    local refusal = add_item(first_index + accepted, most, is_share, unpack(list_values(item)))
    if refusal then return {refusal, accepted} end
    accepted = accepted + 1
  end
  return {'ok', accepted}
end

-- Ends the upload of a batch, which must have `count` items.
-- Refusals: missing, conflict.
function operations.start_batch(tenant, id, count)
  local batch = load_batch_for(tenant, id)
  if not batch then return {'missing'} end
  if batch.items ~= tonumber(count) then return {'conflict'} end
  if batch.state == 'uploading' then
    start_batch(id)
    try('DEL', CUSTOM_IDS .. id)
  end
  return {'ok'}
end
