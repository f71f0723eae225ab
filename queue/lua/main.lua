-- Runs the operations in order and returns one reply for each: a list that starts with "ok", with the
-- reason for a refusal, or with "error". Each operation checks before it writes, and one that breaks
-- is undone. If there were problems, a list of them follows the replies.
local ops, replies, at = {}, {}, 4
while ARGV[at] ~= '' do
  local name, last = ARGV[at], at + 1 + tonumber(ARGV[at + 1])
  if ops[name] then
  --[[ops]]
  end
  local ok, reply = attempt(ops[name], at + 2, last)
  if not ok then reply = {'error', reply} end
  replies[#replies + 1] = reply
  at = last + 1
end

-- The operations have been answered, so nothing from here on may keep another record from being written.
for id in pairs(changed_batches) do
  if not guard(advance_batch, id) then try('ZADD', TIMERS, now() + 1000, 'advance ' .. id) end
end
for key in pairs(dirty) do
  local written, err = pcall(write_record, key)
  if not written then report(key .. ': ' .. describe(err)) end
end
local refiled, err = pcall(refile)
if not refiled then report('the indexes: ' .. describe(err)) end

for watcher, list in pairs(frames) do try(publish, NODE .. watcher, table.concat(list)) end

-- One worker is woken, not all, or each run would cost as many claims as there are workers. That
-- one wakes the next if it leaves runs behind, and all if it has no room.
local function wake_worker(worker)
  if not worker or try(publish, NODE .. worker, 'w - 0 0\n') == 0 then try(publish, FLEET, 'work') end
end
for class in pairs(filled_classes) do
  if try('EXISTS', READY .. class) == 1 then
    local worker = string.match(class, '%-(.+)')
    if worker then
      wake_worker(worker)
    elseif class == 'interactive' then
      to_wake.one = true
    else -- few workers may have a seat for it, and a batch's runs come many at a time
      to_wake.all = true
    end
  end
end
if to_wake.all then
  try(publish, FLEET, 'work')
elseif to_wake.one then
  wake_worker(try('SRANDMEMBER', ACCEPTING))
end

if #problems > 0 then replies[#replies + 1] = problems end
return replies
