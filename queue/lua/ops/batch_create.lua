-- batch_create(id, record, spec, full, count, most, is_share) -> the batch's ID. `count` items must fit
-- the bound, as for batch_add. Refusals: conflict, full, queue_full.
local id, batch = ARGV[at], cjson.decode(ARGV[at + 1])
if load(BATCH .. id) then return {'ok', id} end -- a resend
local earlier = batch.request and call('HGET', REQUESTS, batch.request)
local same = earlier and expect(BATCH .. earlier)
if same then
  if same.fingerprint ~= batch.fingerprint then return {'conflict'} end
  return {'ok', earlier}
end
if ARGV[at + 3] == '1' then return {'full'} end
if not items_fit(batch.tenant, tonumber(ARGV[at + 4]), at + 5) then return {'queue_full'} end
batch.state, batch.items, batch.created = 'uploading', 0, now()
save(BATCH .. id, batch)
keep_upload(id, batch)
call('SET', SPEC .. id, ARGV[at + 2])
undo_with('DEL', SPEC .. id)
add_scored(BATCHES .. batch.tenant, 0, id)
if batch.tenant ~= 'default' then call('SADD', TENANTS, batch.tenant) end
if batch.request then call('HSET', REQUESTS, batch.request, id) end
return {'ok', id}
