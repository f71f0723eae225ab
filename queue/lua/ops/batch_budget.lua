-- batch_budget(tenant, id, budget) replaces a batch's budget with the fields of its record that a
-- JSON object gives. Refusal: missing.
if not load_batch(ARGV[at], ARGV[at + 1]) then return {'missing'} end
local batch, given = change_batch(ARGV[at + 1]), cjson.decode(ARGV[at + 2])
batch.max_tokens, batch.max_cost, batch.budget = given.max_tokens, given.max_cost, given.budget
return {'ok'}
