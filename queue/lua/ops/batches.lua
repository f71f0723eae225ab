-- Replies: a batch's record as JSON, its spec, the latest runs of up to `count` items from an index on,
-- whether the runs that it counts as running lack any living worker.
-- Refusal: missing.
function operations.read_batch(tenant, id, first, count, lease)
  first, count = tonumber(first), tonumber(count)
  local batch = load_batch_for(tenant, id)
  if not batch then return {'missing'} end
  local items = count > 0 and first < batch.items and call('LRANGE', ITEMS .. id, first, first + count - 1) or {}
  local is_stalled = (batch.running or 0) > 0 and not views.has_live_worker(lease)
  return {'ok', cjson.encode(batch), call('GET', SPEC .. id), items, is_stalled and 1 or 0}
end

-- Replaces a batch's budget. `budget_json` has the budget's three fields of the record.
-- Refusal: missing.
function operations.set_batch_budget(tenant, id, budget_json)
  if not load_batch_for(tenant, id) then return {'missing'} end
  local batch, given = change_batch(id), cjson.decode(budget_json)
  batch.max_tokens = given.max_tokens
  batch.max_cost = given.max_cost
  batch.budget = given.budget
  return {'ok'}
end

-- Cancels every item that has not ended.
-- Refusal: missing.
function operations.cancel_batch(tenant, id)
  local batch = load_batch_for(tenant, id)
  if not batch then return {'missing'} end
  cancel_batch(id, batch)
  return {'ok'}
end

-- Puts a new run in the place of a failed item. `index` is the item's, or '' to have it searched for. The
-- batch cannot end until end_retry, or for half a minute. `most` and `is_share` are as in lib/quotas.lua.
-- Replies: the ID of the run in that place, which is `id` unless the item has been retried before.
-- Refusals: missing, active (the batch is being cancelled), retried (by a run that is not on record), full, queue_full.
function operations.retry_item(id, failed_id, index, store_is_full, most, is_share, entries, data)
  local failed = load_run(failed_id)
  local batch_id = failed and failed.batch
  local batch = batch_id and load_batch_for('', batch_id)
  if not batch then return {'missing'} end
  if failed.retried_by then return {'ok', failed.retried_by} end
  if batch.state == 'cancelling' then return {'active'} end
  if index == '' then index = call('LPOS', ITEMS .. batch_id, failed_id) end
  if not index or call('LINDEX', ITEMS .. batch_id, index) ~= failed_id then return {'retried'} end
  if store_is_full == '1' then return {'full'} end
  if not items_fit(batch.tenant, 1, most, is_share) then return {'queue_full'} end

  if batch.ended then start_batch(batch_id) end
  batch.failed = batch.failed - 1
  batch.retrying = true
  set_timer('retried ' .. batch_id, now() + 30000)
  call('LSET', ITEMS .. batch_id, index, id)
  undo_with('LSET', ITEMS .. batch_id, index, failed_id)
  push(REPLACED_ITEMS .. batch_id, failed_id)
  push(UNSTARTED_ITEMS .. batch_id, id)
  failed.retried_by = id
  save_run(failed_id, failed)
  local run = {
    tenant = failed.tenant, agent = failed.agent, labels = failed.labels, batch = batch_id,
    fingerprint = failed.fingerprint,
  }
  store_run(id, run, UNSTARTED, entries, data)
  return {'ok', id}
end

-- Lets a batch end again after retry_item.
-- Refusal: missing.
function operations.end_retry(tenant, id)
  if not load_batch_for(tenant, id) then return {'missing'} end
  if set_timer('retried ' .. id, nil) then change_batch(id).retrying = nil end
  return {'ok'}
end

-- Decides whether a delayed item may be suspended for an outage: see suspend.go. If no other item of its batch
-- stays on a worker for that outage, this one now does. It no longer stays for any earlier outage, and with
-- an outage of '' that is all that happens.
-- Replies: whether it may be suspended.
function operations.may_suspend(id, outage)
  local run = load_run(id)
  local batch = run and run.delayed and change_batch(run.batch)
  if not batch then return {'ok', 0} end
  run.stays = nil
  save_run(id, run)
  if outage == '' then return {'ok', 0} end
  if has_staying_item(batch, outage) then return {'ok', 1} end
  batch.staying = batch.staying or {}
  batch.staying[outage] = id
  run.stays = outage
  return {'ok', 0}
end
