-- session_delete(tenant, session) deletes a session and its runs. Refusals: missing, active.
local name = ARGV[at] .. ':' .. ARGV[at + 1]
if not load(SESSION .. name) then return {'missing'} end
if call('EXISTS', OPEN .. name) == 1 then return {'active'} end
delete_session(name)
return {'ok'}
