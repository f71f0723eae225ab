-- A plan is what its runs were told to do. It is stored once in each partition, under its hash.

function operations.store_plan(hash, content)
  call('HSETNX', META, 'plan:' .. hash, content)
  return {'ok'}
end

-- Replies: the plan. Refusal: missing.
function operations.read_plan(hash)
  local content = call('HGET', META, 'plan:' .. hash)
  return content and {'ok', content} or {'missing'}
end
