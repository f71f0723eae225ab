-- batch_delete(tenant, id, ended) -> whether all of the batch is gone. It deletes a batch that never
-- started and, with `ended`, one that has ended. Refusals: missing, active.
local batch = load_for(ARGV[at], BATCH .. ARGV[at + 1])
if not batch then return {'missing'} end
if not (batch.ended and ARGV[at + 2] == '1') and batch.state ~= 'uploading' and batch.state ~= 'deleting' then return {'active'} end
return {'ok', delete_batch(ARGV[at + 1], batch) and 1 or 0}
