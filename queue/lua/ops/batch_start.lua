-- batch_start(tenant, id, count) ends the upload of a batch that holds `count` items.
-- Refusals: missing, conflict.
local id = ARGV[at + 1]
local batch = load_batch(ARGV[at], id)
if not batch then return {'missing'} end
if batch.items ~= tonumber(ARGV[at + 2]) then return {'conflict'} end
if batch.state == 'uploading' then
  start_batch(id)
  try('DEL', NAMES .. id)
end
return {'ok'}
