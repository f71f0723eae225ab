-- A record is a JSON object under one key. However many operations of a call use it, it is read once,
-- and written once at the end. A step may change only the records that it has loaded itself, because
-- loading is what arranges for a record to be put back if the step fails. So steps are given IDs, not records.
--
-- load_record(key, is_valid)  returns a record, or false if it is missing or damaged.
-- peek_record(key, is_valid)  is the same but cheaper, for code that will not change the record.
-- cached_record(key)          returns a record only if this call has already loaded or saved it.
-- save_record(key, record)    has a new or changed record written.
-- erase_record(key)           deletes one. That cannot be undone, so it makes the step so far final.
-- write_records()             writes all that were saved.
local load_record, peek_record, cached_record, save_record, erase_record, write_records
do
  local records = {}  -- key -> the record, or false if there is none
  local saved_in = {} -- for a record that is to be written: the latest step that can already put it back

  -- A damaged record counts as missing. Any other failure says nothing about the record, and fails the step.
  local function fetch(key, is_valid)
    local read, json = pcall(call, 'GET', key)
    if read then
      if not json then return false end
      local decoded, record = pcall(cjson.decode, json)
      if decoded and type(record) == 'table' and is_valid(record) then return record end
    else
      local message = describe(json, 1)
      if not string.find(message, 'WRONGTYPE', 1, true) then error(message, 0) end
    end
    report(key .. ' is damaged')
    return false
  end

  local function copy(record)
    local result = {}
    for field, value in pairs(record) do result[field] = type(value) == 'table' and copy(value) or value end
    return result
  end

  -- Without a record to put back, the next use reads it from Redis again.
  local function put_back(key, record)
    records[key] = record or nil
  end

  function peek_record(key, is_valid)
    local record = records[key]
    if record == nil then
      record = fetch(key, is_valid)
      records[key] = record
    end
    return record
  end

  function load_record(key, is_valid)
    local record = peek_record(key, is_valid)
    if not record then return false end
    if not saved_in[key] then
      on_failure(put_back, key) -- Redis has the same record, so no copy is needed
    elseif saved_in[key] ~= current_step() then
      saved_in[key] = current_step()
      on_failure(put_back, key, copy(record))
    end
    return record
  end

  function cached_record(key)
    return records[key]
  end

  function save_record(key, record)
    if records[key] ~= record then
      on_failure(put_back, key, records[key])
      records[key] = record
    elseif saved_in[key] then
      return
    end
    saved_in[key] = current_step()
  end

  function erase_record(key)
    call('DEL', key)
    records[key] = false
    begin_step()
  end

  local function write(key, record)
    call('SET', key, assert(cjson.encode(record)))
  end

  function write_records()
    for key in pairs(saved_in) do
      if records[key] then
        local written, err = pcall(write, key, records[key])
        if not written then report(key .. ': ' .. describe(err, 1)) end
      end
    end
  end
end

-- Reports a record that another key lists, and that should therefore be there.
local function report_missing(key)
  report(key .. ' is missing')
end

-- Returns a record only if it is the tenant's. An empty tenant is Runnel itself, which sees all.
local function if_visible_to(tenant, record)
  return record and (tenant == '' or record.tenant == tenant) and record
end
