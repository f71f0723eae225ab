-- delete(tenant, id) deletes a run. Refusals: missing, active, in_batch.
local run = load_for(ARGV[at], RUN .. ARGV[at + 1])
if not run then return {'missing'} end
if run.batch then return {'in_batch'} end
if not ENDED[run.state] then return {'active'} end
delete_run(ARGV[at + 1], run)
return {'ok'}
