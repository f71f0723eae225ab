-- Writes that are undone if their step fails: see internal/store/lua/steps.lua.

local function call_packed(command)
  call(unpack(command))
end

-- Has a Redis command run if the current step fails.
local function undo_with(...)
  on_failure(call_packed, {...})
end

-- Returns the list's new length.
local function push(key, value)
  local length = call('RPUSH', key, value)
  undo_with('RPOP', key)
  return length
end

local function pop(key)
  local value = call('LPOP', key)
  if value then undo_with('LPUSH', key, value) end
  return value
end

local function add_member(key, member)
  if call('SADD', key, member) == 1 then undo_with('SREM', key, member) end
end

local function remove_member(key, member)
  if call('SREM', key, member) == 1 then undo_with('SADD', key, member) end
end

local function add_scored(key, score, member)
  if call('ZADD', key, score, member) == 1 then undo_with('ZREM', key, member) end
end

-- Sets a hash's field with HSET or HSETNX, and returns whether the field is new. Only a new one is undone.
local function add_field(command, key, field, value)
  local added = call(command, key, field, value) == 1
  if added then undo_with('HDEL', key, field) end
  return added
end

-- Sets one of TIMERS, or with no time removes it. It returns whether the timer was set before.
local function set_timer(name, time)
  local before = call('ZSCORE', TIMERS, name)
  if time then
    add_scored(TIMERS, time, name)
  elseif before then
    call('ZREM', TIMERS, name)
  end
  if before then undo_with('ZADD', TIMERS, before, name) end
  return before ~= false
end

-- Runs a command with values[first..last] as its arguments, through `call` or `try`, and returns the
-- last reply. Lua's stack is small, so many values go in several commands. This is not undone.
local function in_slices(send, command, key, values, first, last)
  while last - first >= 1000 do
    send(command, key, unpack(values, first, first + 999))
    first = first + 1000
  end
  if first <= last then return send(command, key, unpack(values, first, last)) end
end
