-- batch_delete(tenant, id) -> whether all of the batch is gone. Refusals: missing, active.
local batch = load_for(ARGV[at], BATCH .. ARGV[at + 1])
if not batch then return {'missing'} end
if not batch.ended and batch.state ~= 'uploading' and batch.state ~= 'deleting' then return {'active'} end
return {'ok', delete_batch(ARGV[at + 1], batch) and 1 or 0}
