-- batch_add(id, record, index, custom_id, full, writes…) stores an item as a held run. An index
-- that is already stored must have the same content.
-- Refusals: missing, conflict, gap, full, duplicate (with the earlier index).
local id, run, index = ARGV[at], cjson.decode(ARGV[at + 1]), tonumber(ARGV[at + 2])
local batch = load_batch(run.tenant, run.batch)
if not batch then return {'missing'} end
if index < batch.items then
  local stored = load(RUN .. call('LINDEX', ITEMS .. run.batch, index))
  return {stored.fingerprint == run.fingerprint and 'ok' or 'conflict'}
end
if batch.state ~= 'uploading' then return {'conflict'} end
if index > batch.items then return {'gap'} end
if ARGV[at + 4] == '1' then return {'full'} end
if call('HSETNX', NAMES .. run.batch, ARGV[at + 3], index) == 0 then
  return {'duplicate', call('HGET', NAMES .. run.batch, ARGV[at + 3])}
end
batch.items = index + 1
call('RPUSH', ITEMS .. run.batch, id)
call('RPUSH', HELD .. run.batch, id)
store_run(id, run, 'held', at + 5, last)
return {'ok'}
