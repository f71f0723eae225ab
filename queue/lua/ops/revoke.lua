-- revoke(id) queues again a run that the caller owns but is not running: its claim's reply was lost.
local id = ARGV[at]
local run = load(RUN .. id)
if run and run.owner == node then
  revoke(id, run, false)
elseif call('SREM', OWNED .. node, id) == 1 and not run then
  report(RUN .. id .. ' is missing')
end
return {'ok'}
