-- A plan is what its runs were told to do. It is stored once in each partition, in these fields of META:
--   plan:<hash>           its content
--   plan_pin:<hash>       when it was last stored, until that pin lapses: see plans.go
--   plan_witness:<hash>   a run that refers to it, if a collection has looked for one: see plan_collection.go
--   plan_collection       the number of the latest collection

function operations.store_plan(hash, content)
  call('HSETNX', META, 'plan:' .. hash, content)
  call('HSET', META, 'plan_pin:' .. hash, now())
  return {'ok'}
end

-- Replies: the plan. Refusal: missing.
function operations.read_plan(hash)
  local content = call('HGET', META, 'plan:' .. hash)
  return content and {'ok', content} or {'missing'}
end

-- Only the latest collection may go on. Otherwise a plan could be pinned, used and unpinned again while an earlier one
-- reads the runs, and that would not notice.
-- Replies: the new collection's number.
function operations.begin_plan_collection()
  return {'ok', call('HINCRBY', META, 'plan_collection', '1')}
end

local function is_latest(collection)
  return call('HGET', META, 'plan_collection') == collection
end

local function is_doubtful(hash, pin_time)
  local pinned_at = call('HGET', META, 'plan_pin:' .. hash)
  if pinned_at then
    if now() - pinned_at < pin_time then return false end
    call('HDEL', META, 'plan_pin:' .. hash)
  end
  local witness = call('HGET', META, 'plan_witness:' .. hash)
  return not witness or call('EXISTS', LOG .. witness) == 0
end

-- Looks at a slice of the plans, from a cursor that begins as '0', and removes the pins older than `pin_time`.
-- Replies: the cursor to go on from, or '' at the end; the hashes of the plans with neither a pin nor a witness.
-- Refusal: lost.
function operations.find_doubtful_plans(collection, cursor, pin_time)
  if not is_latest(collection) then return {'lost'} end
  local scanned = call('HSCAN', META, cursor, 'COUNT', '100')
  local fields, doubtful = scanned[2], {}
  for i = 1, #fields, 2 do
    local hash = string.sub(fields[i], 1, #'plan:') == 'plan:' and string.sub(fields[i], #'plan:' + 1)
    if hash and is_doubtful(hash, tonumber(pin_time)) then doubtful[#doubtful + 1] = hash end
  end
  return {'ok', scanned[1] == '0' and '' or scanned[1], doubtful}
end

-- Replies: a list with the `count` newest of a tenant's runs below an ID from each state's index, in no order.
function operations.list_runs_of_states(tenant, states, before, count)
  flush_indexes()
  local ids = {}
  for _, state in ipairs(list_values(states)) do
    local newest = call('ZREVRANGEBYLEX', state_index(tenant, state), '(' .. before, '-', 'LIMIT', '0', count)
    for _, id in ipairs(newest) do ids[#ids + 1] = id end
  end
  return {'ok', ids}
end

-- Replies: a list with {ID, log length, second entry} for each of the runs that has a second entry.
function operations.read_second_entries(ids)
  local runs = {}
  for _, id in ipairs(list_values(ids)) do
    local length = try('LLEN', LOG .. id) or 0
    if length > 1 then runs[#runs + 1] = {id, length, call('LINDEX', LOG .. id, '1')} end
  end
  return {'ok', runs}
end

-- Each finding is a list of a plan's hash and its witness. With a witness of '', the plan is deleted, unless it has
-- been stored again meanwhile.
-- Refusal: lost.
function operations.settle_plans(collection, findings)
  if not is_latest(collection) then return {'lost'} end
  for _, finding in ipairs(list_values(findings)) do
    local hash, witness = unpack(list_values(finding))
    if witness ~= '' then
      call('HSET', META, 'plan_witness:' .. hash, witness)
    elseif call('HEXISTS', META, 'plan_pin:' .. hash) == 0 then
      call('HDEL', META, 'plan:' .. hash, 'plan_witness:' .. hash)
    end
  end
  return {'ok'}
end
