-- session(tenant, session) -> its record, its number of runs, and its active run or ''.
-- Refusal: missing.
local name = ARGV[at] .. ':' .. ARGV[at + 1]
local session = call('GET', SESSION .. name)
if not session then return {'missing'} end
return {'ok', session, call('LLEN', TURNS .. name), call('LINDEX', OPEN .. name, 0) or ''}
