-- Records are read once and written once per script call, however many operations touch them.
local records, dirty = {}, {}

local function load(key)
  local record = records[key]
  if record == nil then
    local json = call('GET', key)
    record = json and cjson.decode(json) or false
    records[key] = record
  end
  return record
end

local function save(key, record)
  records[key], dirty[key] = record, record
end

local function erase(key)
  records[key], dirty[key] = false, nil
  call('DEL', key)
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

-- Sends list[from..to] in slices that fit Lua's stack, and returns the last reply.
local function call_with(command, key, list, from, to)
  local reply
  for i = from, to, 1000 do
    reply = call(command, key, unpack(list, i, math.min(i + 999, to)))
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

-- Queues a webhook for each endpoint, with the record of its run or batch as it is now.
local function notify(event, id, sequence)
  if webhooks == '' then return end
  local record = load((string.sub(event, 1, 4) == 'run.' and RUN or BATCH) .. id)
  local webhook = cjson.encode({event = event, id = id, sequence = sequence, time = now(), record = record})
  for endpoint in string.gmatch(webhooks, '%S+') do call('ZADD', OUTBOX .. endpoint, now(), webhook) end
end
