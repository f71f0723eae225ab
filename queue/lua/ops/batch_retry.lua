-- batch_retry(id, failed, index, full, limit, writes…) puts a new run in the place of a failed item.
-- It does nothing if another has taken that place. Refusals: missing, active (being cancelled), full,
-- queue_full (as for batch_add).
local id, failed, index = ARGV[at], load(RUN .. ARGV[at + 1]), ARGV[at + 2]
local batch = failed and load_batch('', failed.batch)
if not batch then return {'missing'} end
if batch.state == 'cancelling' then return {'active'} end
if failed.state ~= 'failed' or call('LINDEX', ITEMS .. failed.batch, index) ~= ARGV[at + 1] then return {'ok'} end
if ARGV[at + 3] == '1' then return {'full'} end
if count_items(batch.tenant, 'unfinished') >= tonumber(ARGV[at + 4]) then return {'queue_full'} end
if batch.ended then start_batch(failed.batch, batch) end
batch.failed, batch.retrying = batch.failed - 1, true
call('ZADD', TIMERS, now() + 30000, 'retried ' .. failed.batch)
call('LSET', ITEMS .. failed.batch, index, id)
call('RPUSH', RETIRED .. failed.batch, ARGV[at + 1])
call('RPUSH', HELD .. failed.batch, id)
local run = {tenant = failed.tenant, agent = failed.agent, labels = failed.labels, batch = failed.batch, fingerprint = failed.fingerprint}
store_run(id, run, 'held', at + 5, last)
return {'ok'}
