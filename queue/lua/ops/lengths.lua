-- lengths(id…) -> the length of each run's log.
local reply = {'ok'}
for i = at, last do reply[#reply + 1] = call('LLEN', LOG .. ARGV[i]) end
return reply
