-- may_step_aside(id, outage) -> whether another item of a delayed item's batch stays on its worker to
-- see that outage end. If none does, this one is the one to stay. It no longer stays for any earlier
-- outage, and with an empty one that is all.
local id, outage = ARGV[at], ARGV[at + 1]
local run = load(RUN .. id)
local batch = run and run.delayed and change_batch(run.batch)
if not batch then return {'ok', 0} end
run.stays = nil
save(RUN .. id, run)
if outage == '' then return {'ok', 0} end
if staying_item(batch, outage) then return {'ok', 1} end
batch.staying = batch.staying or {}
batch.staying[outage], run.stays = id, outage
return {'ok', 0}
