-- revoke(id) queues again a run that the caller owns but is not running: its claim's reply was lost.
local run = load(RUN .. ARGV[at])
if run and run.owner == node then revoke(ARGV[at], run, false) end
return {'ok'}
