-- delete(tenant, id) deletes a run, and its session if nothing else is left of that.
-- Refusals: missing, active, in_batch.
local id = ARGV[at + 1]
local run = load_for(ARGV[at], RUN .. id)
if not run then return {'missing'} end
if batch_of(run) then return {'in_batch'} end
if not ENDED[run.state] then return {'active'} end
local name = run.session and session_of(run)
local session = name and load_session(name)
delete_run(id)
if session then
  call('LREM', TURNS .. name, 1, id)
  if call('EXISTS', TURNS .. name) == 0 then erase_session(run.tenant, run.session, session) end
end
return {'ok'}
