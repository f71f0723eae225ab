-- signal(tenant, id, key, value) -> the value that stands under the key: the first one stored.
-- Refusals: missing, ended.
local id, key = ARGV[at + 1], ARGV[at + 2]
local run = load_for(ARGV[at], RUN .. id)
if not run then return {'missing'} end
if ENDED[run.state] then return {'ended'} end
signal(id, run, key, ARGV[at + 3])
return {'ok', call('HGET', SIGNALS .. id, key)}
