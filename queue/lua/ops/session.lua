-- session(tenant, session) -> its record, its number of runs, and its active run or ''.
-- Refusal: missing.
local name = ARGV[at] .. ':' .. ARGV[at + 1]
local session = load_session(name)
if not session then return {'missing'} end
return {'ok', cjson.encode(session), call('LLEN', TURNS .. name), advance_session(name, false) or ''}
