-- Runs the operations in order and returns one reply for each: a list that starts with "ok" or
-- with the reason for a refusal. Each operation checks before it writes, and one that breaks
-- does not take the others' replies with it.
local replies, at = {}, 4
while at <= #ARGV do
  local last = at + 1 + tonumber(ARGV[at + 1])
  local ok, reply = pcall(ops[ARGV[at]], at + 2, last)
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
local work = freed_cap
for class in pairs(filled_classes) do work = work or call('EXISTS', READY .. class) == 1 end
if work then call(publish, FLEET, 'work') end
return replies
