-- permits(tenant, report) -> how many more of a capped tenant's runs the caller may claim, and how many
-- more of its items; then the workers that hold permits and seem to be dead. The report is a
-- permitReport: see ../../permits.go. Pairs are for interactive runs, then for items.
--
-- A tenant's record:
--   grants    a count of them
--   places    a count of the places in line that have been given out
--   workers   for each, its latest report, with what it was granted moved from `wanted` to `held`, and:
--     seen      when that came
--     granted   the reply to it
--     places    where it stands in the two lines
local tenant, report = ARGV[at], cjson.decode(ARGV[at + 1])
local INTERACTIVE, BATCH_ITEMS = 1, 2
local key = PERMITS .. tenant
local record = load(key) or {grants = 0, places = 0, workers = {}}

local before = record.workers[node]
if before and before.serial >= report.serial then -- a resend, or overtaken on its way
  return {'ok', before.granted[INTERACTIVE], before.granted[BATCH_ITEMS], {}}
end

local function back_of_line()
  record.places = record.places + 1
  return record.places
end

-- A worker that wants permits reports twice a second. A silent one loses its place.
local function in_line(worker, kind)
  return worker and worker.wanted[kind] > 0 and worker.seen > now() - 2000
end

local mine = {
  serial = report.serial, held = report.held, wanted = report.wanted, full = report.full,
  seen = now(), granted = {0, 0}, places = {},
}
for kind = INTERACTIVE, BATCH_ITEMS do
  mine.places[kind] = in_line(before, kind) and before.places[kind] or back_of_line()
end
record.workers[node] = mine

-- A dead worker's permits are free only once every partition has taken its runs back, which the caller
-- finds out and says in `gone`. A worker uses no permit that it asked for a lease ago.
local free, free_for_items, silent = report.cap[1], report.cap[2], {}
for name, worker in pairs(record.workers) do
  local held = worker.held[INTERACTIVE] + worker.held[BATCH_ITEMS]
  local is_silent = held > 0 and worker.seen < now() - report.lease and not call('ZSCORE', WORKERS, name)
  -- One that holds nothing is remembered for a while, so that a late copy of an older report is known.
  if is_silent and report.gone and report.gone[name] or held == 0 and worker.seen < now() - 60000 then
    record.workers[name] = nil
  else
    if is_silent then silent[#silent + 1] = name end
    free, free_for_items = free - held, free_for_items - worker.held[BATCH_ITEMS]
  end
end

-- Deals the free permits to one line, longest wait first. What falls to another worker is left for
-- it to come and take.
local function deal(kind, full)
  local names = {}
  for name, worker in pairs(record.workers) do
    if in_line(worker, kind) and worker.full[kind] == full then names[#names + 1] = name end
  end
  table.sort(names, function(a, b) return record.workers[a].places[kind] < record.workers[b].places[kind] end)
  for _, name in ipairs(names) do
    local count = math.min(record.workers[name].wanted[kind], free, kind == BATCH_ITEMS and free_for_items or free)
    if count <= 0 then return end
    free = free - count
    if kind == BATCH_ITEMS then free_for_items = free_for_items - count end
    if name == node then
      mine.granted[kind] = count
    else
      add_frame(name, 'p - 0 ' .. #tenant .. '\n' .. tenant)
    end
  end
end

-- Every eighth grant goes to items first, so that interactive runs cannot starve them.
local order = record.grants % 8 == 7 and {BATCH_ITEMS, INTERACTIVE} or {INTERACTIVE, BATCH_ITEMS}
for _, full in ipairs({false, true}) do
  for _, kind in ipairs(order) do deal(kind, full) end
end

-- The next report says what really came of the grants, even if this reply is lost.
for kind, count in ipairs(mine.granted) do
  if count > 0 then
    mine.held[kind], mine.wanted[kind] = mine.held[kind] + count, mine.wanted[kind] - count
    mine.places[kind] = back_of_line()
  end
end
if mine.granted[INTERACTIVE] + mine.granted[BATCH_ITEMS] > 0 then record.grants = record.grants + 1 end
save(key, record)
return {'ok', mine.granted[INTERACTIVE], mine.granted[BATCH_ITEMS], silent}
