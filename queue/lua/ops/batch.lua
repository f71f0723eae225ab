-- batch(tenant, id, from, count) -> its record, its spec, and the runs of `count` items from an
-- index on. Refusal: missing.
local id, from, count = ARGV[at + 1], tonumber(ARGV[at + 2]), tonumber(ARGV[at + 3])
local batch = load_batch(ARGV[at], id)
if not batch then return {'missing'} end
local items = count > 0 and from < batch.items and call('LRANGE', ITEMS .. id, from, from + count - 1) or {}
return {'ok', cjson.encode(batch), call('GET', SPEC .. id), items}
