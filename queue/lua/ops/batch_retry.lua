-- batch_retry(id, failed, index, full, most, is_share, writes…) -> the ID of the run that takes the place
-- of a failed item: `id`, unless another has taken it before. With an empty index, the item is searched for.
-- Refusals: missing, active (being cancelled), retried (by a run that is not on record), full,
-- queue_full (as for batch_add).
local id, failed_id, index = ARGV[at], ARGV[at + 1], ARGV[at + 2]
local failed = load(RUN .. failed_id)
local batch = failed and load_batch('', failed.batch)
if not batch then return {'missing'} end
if failed.retried_by then return {'ok', failed.retried_by} end
if batch.state == 'cancelling' then return {'active'} end
if index == '' then index = call('LPOS', ITEMS .. failed.batch, failed_id) end
if not index or call('LINDEX', ITEMS .. failed.batch, index) ~= failed_id then return {'retried'} end
if ARGV[at + 3] == '1' then return {'full'} end
if not items_fit(batch.tenant, 1, at + 4) then return {'queue_full'} end
if batch.ended then start_batch(failed.batch) end
batch.failed, batch.retrying = batch.failed - 1, true
set_timer('retried ' .. failed.batch, now() + 30000)
call('LSET', ITEMS .. failed.batch, index, id)
undo_with('LSET', ITEMS .. failed.batch, index, failed_id)
push(RETIRED .. failed.batch, failed_id)
push(HELD .. failed.batch, id)
failed.retried_by = id
save(RUN .. failed_id, failed)
local run = {tenant = failed.tenant, agent = failed.agent, labels = failed.labels, batch = failed.batch, fingerprint = failed.fingerprint}
store_run(id, run, 'held', at + 6, last)
return {'ok', id}
