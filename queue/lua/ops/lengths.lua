-- lengths(id…) -> the length of each run's log, or 0 if that is lost.
local reply = {'ok'}
for i = at, last do reply[#reply + 1] = try('LLEN', LOG .. ARGV[i]) or 0 end
return reply
