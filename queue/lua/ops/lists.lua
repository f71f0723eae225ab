local function has_label(run, label)
  return string.find('\n' .. (run.labels or '') .. '\n', '\n' .. label .. '\n', 1, true)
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

-- Walks one of a tenant's indexes from below the ID `before` down to `above`, and finds up to `count` runs that
-- match a filter: see filterRecord in list.go. With a filter, it looks at no more than 1000 runs.
-- Replies: the last ID that it looked at, or '' if the index has no more; the IDs found.
function operations.scan_index(tenant, index, before, above, count, filter_json)
  count = tonumber(count)
  local filter = cjson.decode(filter_json)
  local takes_all = next(filter) == nil
  local most_seen = takes_all and count or 1000
  local key = INDEX .. tenant .. ':' .. index
  local ids = call('ZREVRANGEBYLEX', key, below(before), '(' .. above, 'LIMIT', '0', most_seen + 1)
  local found = {}
  for i, id in ipairs(ids) do
    if i > most_seen or #found == count then return {'ok', ids[i - 1] or '', found} end
    if takes_all or matches(id, filter) then found[#found + 1] = id end
  end
  return {'ok', '', found}
end

-- Replies: a list with how many runs each of a tenant's indexes has.
function operations.index_sizes(tenant, indexes)
  local sizes = {}
  for i, index in ipairs(list_values(indexes)) do sizes[i] = call('ZCARD', INDEX .. tenant .. ':' .. index) end
  return {'ok', sizes}
end

-- Replies: up to `count` IDs of a tenant's batches, from below the ID `before`, newest first.
function operations.list_batches(tenant, before, count)
  return {'ok', call('ZREVRANGEBYLEX', BATCHES .. tenant, below(before), '-', 'LIMIT', '0', count)}
end

-- Replies: the tenants in TENANTS.
function operations.list_tenants()
  return {'ok', call('SMEMBERS', TENANTS)}
end
