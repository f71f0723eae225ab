-- may_step_aside(id, outage) -> whether another item of a delayed item's batch stays on its worker to
-- see that outage end. If none does, this one is the one to stay.
local id, outage = ARGV[at], ARGV[at + 1]
local run = load(RUN .. id)
local batch = run and run.delayed and batch_of(run)
if not batch then return {'ok', 0} end
local staying = staying_item(batch, outage)
if not staying then
  batch.staying = batch.staying or {}
  batch.staying[outage] = id
  save(BATCH .. run.batch, batch)
end
return {'ok', staying and staying ~= id and 1 or 0}
