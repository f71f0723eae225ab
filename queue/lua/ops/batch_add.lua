-- batch_add(id, record, index, custom_id, full, previous, most, is_share, writes…) stores an item as a
-- held run. `most` and `is_share` bound the tenant's unfinished items: see 7_quotas.lua.
-- An index that is already stored must have the same content. `previous` is the id of the item before
-- it in this call, or empty: if that was refused, the rest may come from the wrong file.
-- Refusals: missing, conflict, gap, full, queue_full, duplicate (with the earlier index).
local id, run, index = ARGV[at], cjson.decode(ARGV[at + 1]), tonumber(ARGV[at + 2])
local batch = load_batch(run.tenant, run.batch)
if not batch then return {'missing'} end
if ARGV[at + 5] ~= '' and ARGV[at + 5] ~= accepted_item.id then return {'gap'} end
if index < batch.items then
  local stored = expect(RUN .. call('LINDEX', ITEMS .. run.batch, index))
  if stored and stored.fingerprint ~= run.fingerprint then return {'conflict'} end
  accepted_item.id = id
  return {'ok'}
end
if batch.state ~= 'uploading' then return {'conflict'} end
if index > batch.items then return {'gap'} end
if ARGV[at + 4] == '1' then return {'full'} end
if not items_fit(run.tenant, 1, at + 6) then return {'queue_full'} end
if not add_field('HSETNX', NAMES .. run.batch, ARGV[at + 3], index) then
  return {'duplicate', call('HGET', NAMES .. run.batch, ARGV[at + 3])}
end
batch.items = index + 1
push(ITEMS .. run.batch, id)
push(HELD .. run.batch, id)
store_run(id, run, 'held', at + 8, last)
accepted_item.id = id
return {'ok'}
