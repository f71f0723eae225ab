-- Runs the operations in order, each as a step, and makes one reply for each. A reply is a list that
-- starts with "ok", with a word for a refusal, or with "error".
local operations, replies = {}, {}

-- Writes something. Go adds it to a call that is followed by WAIT, which covers what the call has read
-- only if the call also wrote.
function operations.pulse()
  call('HINCRBY', META, 'pulse', '1')
  return {'ok'}
end

local function run_operation(operation, first_argument, last_argument)
  return operation(unpack(ARGV, first_argument, last_argument))
end

local name_position = 4
while ARGV[name_position] ~= '' do
  local operation_name = ARGV[name_position]
  local last_argument = name_position + 1 + ARGV[name_position + 1]
  if not operations[operation_name] then
  -- The files of lua/ops go here.
  end
  local ok, reply = attempt(run_operation, operations[operation_name], name_position + 2, last_argument)
  replies[#replies + 1] = ok and reply or {'error', reply}
  name_position = last_argument + 1
end
