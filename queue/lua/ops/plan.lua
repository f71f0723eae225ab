-- plan(hash, content) -> the plan stored under a hash. Content that is not empty is stored first.
-- Refusal: missing.
local field = 'plan:' .. ARGV[at]
if ARGV[at + 1] ~= '' then
  call('HSETNX', META, field, ARGV[at + 1])
  return {'ok'}
end
local content = call('HGET', META, field)
return content and {'ok', content} or {'missing'}
