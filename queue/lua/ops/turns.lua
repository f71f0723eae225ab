-- turns(tenant, session, id, step, count) -> whether there may be more, then run ID and turn,
-- alternating, for up to `count` runs from `id` on: forwards with a step of 1, backwards with -1.
-- An empty id is the session's first run. A run that added nothing, or has not ended, has an empty
-- turn. Refusal: missing.
local key, step = TURNS .. ARGV[at] .. ':' .. ARGV[at + 1], tonumber(ARGV[at + 3])
local from = ARGV[at + 2] == '' and call('EXISTS', key) == 1 and 0 or call('LPOS', key, ARGV[at + 2], 'RANK', step)
if not from then return {'missing'} end
local to = math.max(from + step * (tonumber(ARGV[at + 4]) - 1), 0)
local ids = call('LRANGE', key, math.min(from, to), math.max(from, to))
local reply = {'ok', 0}
for i = 1, #ids do
  local id = ids[step > 0 and i or #ids + 1 - i]
  local turn = call('HGET', DATA .. id, 'turn') or ''
  reply[#reply + 1] = id
  reply[#reply + 1] = turn
  if not room_after(#turn) and i > 1 or i == tonumber(ARGV[at + 4]) then
    reply[2] = 1
    break
  end
end
return reply
