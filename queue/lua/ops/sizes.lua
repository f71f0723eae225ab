-- sizes(tenant, index…) -> how many runs each index holds.
local reply = {'ok'}
for i = at + 1, last do reply[#reply + 1] = call('ZCARD', INDEX .. ARGV[at] .. ':' .. ARGV[i]) end
return reply
