-- batch_cancel(tenant, id) cancels every item that has not ended. Refusal: missing.
local batch = load_batch(ARGV[at], ARGV[at + 1])
if not batch then return {'missing'} end
cancel_batch(ARGV[at + 1], batch)
return {'ok'}
