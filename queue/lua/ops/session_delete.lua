-- session_delete(tenant, session) deletes a session and its runs. Refusals: missing, active.
local name = ARGV[at] .. ':' .. ARGV[at + 1]
local session = load_session(name)
if not session then return {'missing'} end
if advance_session(name, false) then return {'active'} end
delete_session(ARGV[at], ARGV[at + 1], session)
return {'ok'}
