-- close(id, after, state, guards, writes…) claims a run that no worker owns and ends it, in one step, if
-- its log holds `after` entries. It lets a frontend cancel a run without a worker. Refusal: lost.
local id, after = ARGV[at], tonumber(ARGV[at + 1])
local run = load(RUN .. id)
if not run or run.owner or ENDED[run.state] or append(id, run, after, at + 4, last) ~= after then return {'lost'} end
run.claim = run.claim + 1
finish(id, run, ARGV[at + 2], after + tonumber(ARGV[at + 4]), nil, ARGV[at + 3])
return {'ok'}
