-- batch_budget(tenant, id, tokens, cost) replaces a batch's budget. 0 is no limit. Refusal: missing.
local batch = load_batch(ARGV[at], ARGV[at + 1])
if not batch then return {'missing'} end
local tokens, cost = tonumber(ARGV[at + 2]), tonumber(ARGV[at + 3])
batch.max_tokens, batch.max_cost = tokens > 0 and tokens or nil, cost > 0 and cost or nil
changed_batches[ARGV[at + 1]] = batch
return {'ok'}
