-- Runs the operations in order and returns one reply for each: a list that starts with "ok" or
-- with the reason for a refusal. Each operation checks before it writes, and one that breaks
-- does not take the others' replies with it.
local ops, replies, at = {}, {}, 4
while at <= #ARGV do
  local name, last = ARGV[at], at + 1 + tonumber(ARGV[at + 1])
  if ops[name] then
  --[[ops]]
  end
  local ok, reply = pcall(ops[name], at + 2, last)
  if not ok then reply = {'error', type(reply) == 'table' and reply.err or tostring(reply)} end
  replies[#replies + 1] = reply
  at = last + 1
end

for id, batch in pairs(changed_batches) do
  if records[BATCH .. id] then advance_batch(id, batch) end -- unless a later operation deleted it
end
refile()
for key, record in pairs(dirty) do call('SET', key, cjson.encode(record)) end

for watcher, list in pairs(frames) do call(publish, NODE .. watcher, table.concat(list)) end

-- One worker is woken, not all, or each run would cost as many claims as there are workers. That
-- one wakes the next if it leaves runs behind, and all if it has no room.
local function wake_worker(worker)
  if not worker or call(publish, NODE .. worker, 'w - 0 0\n') == 0 then call(publish, FLEET, 'work') end
end
for class in pairs(filled_classes) do
  if call('EXISTS', READY .. class) == 1 then
    local worker = string.match(class, '%-(.+)')
    if worker then
      wake_worker(worker)
    elseif class == 'interactive' then
      wake_one = true
    else -- few workers may have a seat for it, and a batch's runs come many at a time
      wake_all = true
    end
  end
end
if wake_all then
  call(publish, FLEET, 'work')
elseif wake_one then
  wake_worker(call('SRANDMEMBER', ACCEPTING))
end
return replies
