-- fault(id, claim, cause, entry) gives up a run of the caller's whose commit could not be encoded or
-- broke. The next claims try again. After MOST_FAULTS, a claim carries the cause, and its worker
-- fails the run. If that breaks too, `entry` ends the log.
local id = ARGV[at]
local run = load(RUN .. id)
if run and run.owner == node and run.claim == tonumber(ARGV[at + 1]) then
  count_fault(id, run, ARGV[at + 2], ARGV[at + 3])
end
return {'ok'}
