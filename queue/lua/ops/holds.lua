-- A hold is the monthly budget for which runs and batches wait: see holds.go. The members of one hold lie between
-- "<hold>\n" and "<hold>\v", because no hold contains either character.

-- Replies: up to `count` holds that follow `after`, in order.
function operations.list_holds(after, count)
  local holds = {}
  for i = 1, tonumber(count) do
    local member = call('ZRANGEBYLEX', USAGE .. 'held', '(' .. after .. '\v', '+', 'LIMIT', '0', '1')[1]
    if not member then break end
    after = string.match(member, '^[^\n]*')
    holds[i] = after
  end
  return {'ok', holds}
end

-- The run or batch may since have ended or been deleted. If it waits for something else now, it will wait again.
local function let_go(id)
  local run = load_run(id)
  if run and run.state == 'waiting' and not run.owner then
    set_timer('wake ' .. id, nil)
    enqueue(id, run)
  elseif not run and load_batch(id) then
    change_batch(id).hold = nil
  end
end

-- Lets some of the runs and batches under a hold go on.
-- Replies: whether there may be more.
function operations.lift_hold(hold)
  local SLICE = 200
  local members = call('ZRANGEBYLEX', USAGE .. 'held', '(' .. hold .. '\n', '(' .. hold .. '\v', 'LIMIT', '0', SLICE)
  local lifted = 0
  for _, member in ipairs(members) do
    if guard(let_go, string.sub(member, #hold + 2)) then
      lifted = lifted + call('ZREM', USAGE .. 'held', member)
    end
  end
  return {'ok', lifted == SLICE and 1 or 0}
end
