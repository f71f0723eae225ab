-- A sheet's name is "<tenant>:<day>": see lib/ledger.lua.

-- Replies: up to `count` names of sheets that are after `after` and before `before`, in order.
function operations.list_sheets(after, before, count)
  ledger.settle()
  return {'ok', call('ZRANGEBYLEX', USAGE .. 'sheets', '(' .. after, '(' .. before, 'LIMIT', '0', count)}
end

-- Reads a slice of a sheet, from a cursor of HSCAN on. Only the rows whose fields start with `prefix` are returned.
-- Replies: its fields began, version and folds; the next cursor; fields and counts. Refusal: missing.
function operations.read_sheet(name, cursor, prefix)
  local key = USAGE .. 'sheet:' .. name
  local header = call('HMGET', key, 'began', 'version', 'folds')
  if not header[1] then return {'missing'} end
  local scanned = call('HSCAN', key, cursor, 'COUNT', '1000')
  local found, rows = scanned[2], {}
  for i = 1, #found, 2 do
    if string.sub(found[i], 1, #prefix) == prefix and string.find(found[i], '\n', 1, true) then
      rows[#rows + 1] = found[i]
      rows[#rows + 1] = found[i + 1]
    end
  end
  return {'ok', header[1], header[2], header[3] or '0', scanned[1], rows}
end

-- Deletes a sheet, unless it has changed since it was read.
function operations.drop_sheet(name, began, version)
  local header = call('HMGET', USAGE .. 'sheet:' .. name, 'began', 'version')
  if header[1] == began and header[2] == version then
    call('ZREM', USAGE .. 'sheets', name)
    try('UNLINK', USAGE .. 'sheet:' .. name)
  end
  return {'ok'}
end

-- Adds one row of a sheet to the row with the same agent and model and no user, and deletes it.
function operations.fold_row(name, field)
  local key, anonymous = USAGE .. 'sheet:' .. name, string.match(field, '\n.*')
  local counts = call('HMGET', key, field, anonymous)
  if not counts[1] then return {'ok'} end
  local sum = {}
  ledger.add(sum, counts[1])
  call('HSET', key, anonymous, ledger.add(sum, counts[2]))
  try('HDEL', key, field)
  try('HINCRBY', key, 'version', '1')
  try('HINCRBY', key, 'folds', '1')
  return {'ok'}
end

-- Deletes what an end user has spent in some months. The tenant's total keeps it.
function operations.forget_spending(tenant, user, months)
  ledger.settle()
  for _, month in ipairs(list_values(months)) do
    call('HDEL', USAGE .. 'month:' .. tenant .. ':' .. month, '=' .. user)
  end
  return {'ok'}
end

-- Replies: "<tokens> <cost>" of an end user in a month, or with no user those of the whole tenant.
function operations.read_spending(tenant, user, month)
  ledger.settle()
  return {'ok', call('HGET', USAGE .. 'month:' .. tenant .. ':' .. month, user == '' and 'total' or '=' .. user) or ''}
end
