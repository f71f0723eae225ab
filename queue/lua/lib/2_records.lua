-- Records are read once and written once per script call, however many operations touch them.
local records, dirty = {}, {}

-- Whether a record has what all of its kind have.
local function well_formed(key, record)
  if type(record) ~= 'table' then return false end
  local kind = string.match(key, '%a+', #P + 1)
  if kind == 'session' then return type(record.user) == 'string' and type(record.updated) == 'number' end
  if kind == 'permits' then return type(record.workers) == 'table' end
  if kind == 'limit' then return type(record.gates) == 'table' and type(record.models) == 'table' end
  if type(record.tenant) ~= 'string' or type(record.state) ~= 'string' then return false end
  if kind == 'batch' then return type(record.items) == 'number' end
  return type(record.agent) == 'string' and type(record.claim) == 'number'
end

-- A damaged record is as good as missing. Any other failure says nothing of the record, and breaks the step.
local function fetch(key)
  local read, json = pcall(call, 'GET', key)
  if read and not json then return false end
  if read then
    local decoded, record = pcall(cjson.decode, json)
    if decoded and well_formed(key, record) then return record end
  elseif not string.find(describe(json), 'WRONGTYPE', 1, true) then
    error(describe(json), 0)
  end
  report(key .. ' is damaged')
  return false
end

local function copy(record)
  local result = {}
  for field, value in pairs(record) do result[field] = type(value) == 'table' and copy(value) or value end
  return result
end

local function restore_on_failure(key, record)
  on_failure(function() records[key] = record end)
end

local function load(key)
  local record = records[key]
  if record == nil then
    record = fetch(key)
    records[key] = record
    if record and first_use_in_step(key) then restore_on_failure(key, nil) end -- Redis still has it
  elseif record and first_use_in_step(key) then
    restore_on_failure(key, copy(record))
  end
  return record
end

-- Is load for a record that some other key lists.
local function expect(key)
  local record = load(key)
  if not record then report(key .. ' is missing') end
  return record
end

local function save(key, record)
  if records[key] ~= record then
    first_use_in_step(key)
    restore_on_failure(key, records[key])
    records[key] = record
  end
  dirty[key] = true
end

-- It cannot be undone, so all that led to it stands as well.
local function erase(key)
  call('DEL', key)
  records[key] = false
  begin_step()
end

local function write_record(key)
  if records[key] then call('SET', key, assert(cjson.encode(records[key]))) end
end

-- Another tenant's record is as good as missing. An empty tenant is Runnel itself.
local function load_for(tenant, key)
  local record = load(key)
  return record and (tenant == '' or record.tenant == tenant) and record
end

-- Milliseconds by Redis's clock, so that no other clock has to be right.
local clock
local function now()
  if not clock then
    local time = call('TIME')
    clock = tonumber(time[1]) * 1000 + math.floor(tonumber(time[2]) / 1000)
  end
  return clock
end

-- Sends list[from..to] through call or try, in slices that fit Lua's stack, and returns the last reply.
local function in_slices(send, command, key, list, from, to)
  local reply
  for i = from, to, 1000 do
    reply = send(command, key, unpack(list, i, math.min(i + 999, to)))
  end
  return reply
end

local function add_to(lists, key, value)
  local list = lists[key]
  if list then
    list[#list + 1] = value
  else
    lists[key] = {value}
  end
end

-- Frames for each node, published together when the script ends.
local frames = {}

local function add_frame(to, frame)
  add_to(frames, to, frame)
  on_failure(function() table.remove(frames[to]) end)
end

-- Queues a webhook for each endpoint, with the record of its run or batch as it is now.
local function notify(event, id, sequence)
  if webhooks == '' then return end
  local record = load((string.sub(event, 1, 4) == 'run.' and RUN or BATCH) .. id)
  local webhook = cjson.encode({event = event, id = id, sequence = sequence, time = now(), record = record})
  for endpoint in string.gmatch(webhooks, '%S+') do add_scored(OUTBOX .. endpoint, now(), webhook) end
end
