-- signal(tenant, id, key, value, numbered) -> the value that stands under the key: the first one stored.
-- With `numbered`, the key is a prefix, and gets a number that sorts after those of earlier signals.
-- Refusals: missing, ended.
local id, key = ARGV[at + 1], ARGV[at + 2]
local run = load_for(ARGV[at], RUN .. id)
if not run then return {'missing'} end
if ENDED[run.state] then return {'ended'} end
if ARGV[at + 4] == '1' then key = key .. string.format('%010d', (run.signals or 0) + 1) end
signal(id, run, key, ARGV[at + 3])
return {'ok', call('HGET', SIGNALS .. id, key)}
