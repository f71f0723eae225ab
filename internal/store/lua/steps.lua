-- Redis does not roll back a script that raises an error, and one call serves many unrelated runs. So
-- the work is divided into steps. As a step writes, it says with on_failure how to take each write
-- back, and if it raises an error, those actions are run in reverse order.
--
-- Each operation is a step. One that handles many runs makes a step of each, with guard. Steps do not
-- nest: when one begins or ends, everything done before that is final.
--
-- The rules for a step:
--   1. A write that cannot be undone comes after everything that can raise an error. It goes through
--      `try`, so that it raises none itself.
--   2. State that outlasts an operation is private to a `do` block and is reached through functions.
--      Either those register how to undo a change, or their comment says why a change that stays is harmless.
--   3. A function changes no plain local variable of the function around it while steps can fail in
--      between. It uses a table's field, because after an error miniredis's Lua gives the two their own copies.

-- Returns the text of an error. If that names no line yet, it adds the line of the Lua function that is
-- `level` calls up the stack, where 1 called describe. Go replaces the line with its file and line.
local function describe(err, level)
  local message = type(err) == 'table' and err.err or tostring(err)
  if string.find(message, '^[%w_]*:%d+:') then return message end
  -- Redis has no debug library, but `error` starts its message with the line of the level that it is given.
  local _, position = pcall(error, '', level + 2)
  return position .. message
end

-- report(problem) notes an error that is no operation's reply. Go logs it: see Runner.OnProblem.
-- add_problems(replies) ends the call's replies with the list of those, if there are any.
local report, add_problems
do
  local problems = {}

  function report(problem)
    if #problems < 20 then problems[#problems + 1] = problem end
  end

  function add_problems(replies)
    if #problems > 0 then replies[#replies + 1] = problems end
    return replies
  end
end

-- on_failure(action, a, b) has action(a, b) called if the current step fails.
-- begin_step() makes everything done so far final.
-- current_step() returns a number that is different for each step.
-- attempt(work, a, b, c) runs work(a, b, c) as a step. It returns true and the result, or false and the error.
local on_failure, begin_step, current_step, attempt
do
  -- Each action takes three slots: the function and its two arguments. That is cheaper than a closure.
  local undo, undo_size, step = {}, 0, 0

  function on_failure(action, a, b)
    undo[undo_size + 1], undo[undo_size + 2], undo[undo_size + 3] = action, a or false, b or false
    undo_size = undo_size + 3
  end

  function begin_step()
    undo_size = 0
    step = step + 1
  end

  function current_step()
    return step
  end

  -- Only the handler of xpcall can see the line of a failed Redis command, and in Lua 5.1 xpcall passes no arguments.
  local next_work, next_a, next_b, next_c
  local function run_next_work()
    return next_work(next_a, next_b, next_c)
  end

  local function describe_raised(err)
    -- Under xpcall, miniredis's Lua would take the failed functions' variables from the undo actions that use
    -- them. An error under pcall makes it keep those.
    pcall(error, '')
    local message = describe(err, 3) -- 1 is this handler, and 2 is the Redis command
    return message
  end

  function attempt(work, a, b, c)
    next_work, next_a, next_b, next_c = work, a, b, c
    begin_step()
    local ok, result = xpcall(run_next_work, describe_raised)
    if not ok then
      for slot = undo_size - 2, 1, -3 do pcall(undo[slot], undo[slot + 1], undo[slot + 2]) end
    end
    begin_step()
    return ok, result
  end
end

-- Works like attempt, for one subject among many, such as a run's ID. It reports an error with its subject.
local function guard(work, subject, b, c)
  local ok, result = attempt(work, subject, b, c)
  if not ok then report(subject .. ': ' .. result) end
  return ok, result
end

-- Runs a Redis command whose failure must not fail the step. A failure is reported, and returns nil.
local function try(command, key, ...)
  local ok, reply = pcall(call, command, key, ...)
  if ok then return reply end
  report(command .. ' ' .. key .. ': ' .. describe(reply, 2))
end
