-- data(id, field…) -> those fields of a run's DATA. Refusal: missing.
local reply = {'ok'}
for i = at + 1, last do
  local value = call('HGET', DATA .. ARGV[at], ARGV[i])
  if not value then return {'missing'} end
  reply[#reply + 1] = value
end
return reply
