-- batch_retried(tenant, id) lets a batch end again after batch_retry. Refusal: missing.
local id = ARGV[at + 1]
if not load_batch(ARGV[at], id) then return {'missing'} end
if set_timer('retried ' .. id, nil) then fire_batch_timer('retried', id) end
return {'ok'}
