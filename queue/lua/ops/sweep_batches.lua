-- sweep_batches(tenant, after) -> where it stopped, or '' at the end.
-- It looks at a slice of a tenant's batches for those whose records are lost. Their held items are
-- queued, and so cancelled. Then the batch is forgotten, and its items stay as runs of their own.
local tenant, after = ARGV[at], ARGV[at + 1]

-- The lost record said how much of TALLY was its own, so that is added up again from the others.
local function recount()
  local sums = {unfinished = 0, queued = 0, running = 0}
  for _, id in ipairs(call('ZRANGE', BATCHES .. tenant, 0, -1)) do
    local batch = load(BATCH .. id)
    for field, count in pairs(batch and batch.tallied or {}) do sums[field] = sums[field] + count end
  end
  call('DEL', TALLY .. tenant)
  for field, sum in pairs(sums) do add_to_tally(tenant, field, sum) end
end

-- Reports whether more is left to do for the batch.
local function check(id)
  if expect(BATCH .. id) then return false end
  for _ = 1, WINDOW do
    local item = pop(HELD .. id)
    if not item then
      recount()
      erase_batch(id, tenant)
      return false
    end
    local run = load(RUN .. item)
    if run and run.state == 'held' then enqueue(item, run) end
  end
  return true
end

local ids = call('ZRANGEBYLEX', BATCHES .. tenant, '(' .. after, '+', 'LIMIT', 0, 200)
for _, id in ipairs(ids) do
  local ok, more = guard(check, id)
  if ok and more then return {'ok', after} end
  after = id
end
return {'ok', #ids == 200 and after or ''}
