local function has_label(record, label)
  return string.find('\n' .. (record.labels or '') .. '\n', '\n' .. label .. '\n', 1, true)
end

local function matches(id, filter)
  local run = peek_record(RUN .. id, is_run)
  if not run then return false end
  if filter.agent and filter.agent ~= run.agent then return false end
  if filter.roots and run.parent or filter.parent and filter.parent ~= run.parent then return false end
  if filter.session and filter.session ~= (run.session or run.root_session) then return false end
  if filter.batch and filter.batch ~= run.batch then return false end
  if filter.awaiting and not run.asks and run.state ~= 'waiting' then return false end
  if filter.states and not filter.states[views.state(run, filter.lease)] then return false end
  for _, label in ipairs(filter.labels or {}) do
    if not has_label(run, label) then return false end
  end
  return true
end

-- Returns the start of a ZREVRANGEBYLEX that goes on below an ID, or begins at the newest if that is ''.
local function below(id)
  return id == '' and '+' or '(' .. id
end

-- Walks a set of IDs from below `before` down to `above`, and finds up to `count` of them. If there is a function
-- `accepts`, it finds only those that this accepts, and looks at no more than 1000.
-- Replies: the last ID that it looked at, or '' if the set has no more; the IDs found.
local function scan_ids(key, before, above, count, accepts)
  count = tonumber(count)
  local most_seen = accepts and 1000 or count
  local ids = call('ZREVRANGEBYLEX', key, below(before), '(' .. above, 'LIMIT', '0', most_seen + 1)
  local found = {}
  for i, id in ipairs(ids) do
    if i > most_seen or #found == count then return {'ok', ids[i - 1] or '', found} end
    if not accepts or accepts(id) then found[#found + 1] = id end
  end
  return {'ok', '', found}
end

-- Is scan_ids for the runs in one of a tenant's indexes that match a filter: see filterRecord in list.go.
function operations.scan_index(tenant, index, before, above, count, filter_json)
  local filter = cjson.decode(filter_json)
  local function accepts(id)
    return matches(id, filter)
  end
  return scan_ids(INDEX .. tenant .. ':' .. index, before, above, count, next(filter) and accepts)
end

-- Replies: a list with how many runs each of a tenant's indexes has.
function operations.index_sizes(tenant, indexes)
  local sizes = {}
  for i, index in ipairs(list_values(indexes)) do sizes[i] = call('ZCARD', INDEX .. tenant .. ':' .. index) end
  return {'ok', sizes}
end

-- Is scan_ids for a tenant's batches, or for those of an end user unless that is ''.
function operations.list_batches(tenant, user, before, count)
  local function accepts(id)
    local batch = peek_record(BATCH .. id, is_batch)
    return batch and has_label(batch, '=' .. user)
  end
  return scan_ids(BATCHES .. tenant, before, '', count, user ~= '' and accepts)
end

-- Replies: the tenants in TENANTS.
function operations.list_tenants()
  return {'ok', call('SMEMBERS', TENANTS)}
end
