-- Redis does not roll back a script that breaks, and one call serves many unrelated runs. So the work
-- is divided into steps, and a step that breaks is undone: its changes to the cached records, and
-- those of its writes that would mislead a later step. An operation is one step, unless it handles
-- many runs and makes a step of each. Steps do not nest: when one begins or ends, all before it stands.
--
-- Three rules follow:
--   A step is given IDs, not records. Only what it loads itself can be put back.
--   A write that cannot be undone comes after all that can break, and goes through `try`.
--   A variable that an operation assigns and others read is a field of a table. After an error,
--   miniredis's Lua gives the functions made so far their own copies of plain variables.
local undo, undo_count = {}, 0
local step, first_uses = 0, {}

-- What went wrong in this call without being any operation's reply. The caller logs it, and sweeps:
-- see ops/sweep.lua.
local problems = {}

local function report(problem)
  if #problems < 20 then problems[#problems + 1] = problem end
end

local function describe(err)
  return type(err) == 'table' and err.err or tostring(err)
end

local function on_failure(action)
  undo_count = undo_count + 1
  undo[undo_count] = action
end

local function undo_with(...)
  local command = {...}
  on_failure(function() call(unpack(command)) end)
end

-- Lets all that was done so far stand.
local function begin_step()
  undo_count, step = 0, step + 1
end

local function first_use_in_step(key)
  local first = first_uses[key] ~= step
  first_uses[key] = step
  return first
end

-- Runs work as a step, and returns true and its result, or false and the error.
local function attempt(work, ...)
  begin_step()
  local ok, result = pcall(work, ...)
  if not ok then
    result = describe(result)
    for i = undo_count, 1, -1 do pcall(undo[i]) end
  end
  begin_step()
  return ok, result
end

-- Is attempt for work on one subject among many, and reports the error.
local function guard(work, subject, ...)
  local ok, result = attempt(work, subject, ...)
  if not ok then report(subject .. ': ' .. result) end
  return ok, result
end

-- Runs a command whose failure must not break the step, and then returns nothing.
local function try(command, key, ...)
  local ok, reply = pcall(call, command, key, ...)
  if ok then return reply end
  report(command .. ' ' .. key .. ': ' .. describe(reply))
end

-- These writes are undone with their step.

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

-- With 'HSETNX' as the command, it reports whether the field was free.
local function add_field(command, key, field, value)
  local added = call(command, key, field, value) == 1
  if added then undo_with('HDEL', key, field) end
  return added
end

-- Sets one of TIMERS, or without a time removes it. It reports whether there was one.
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
