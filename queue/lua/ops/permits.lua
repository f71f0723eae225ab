-- Partition 0 deals out the permits of each capped tenant: see permits.go. Workers that want some stand in two
-- lines, one for each kind of permit. Every pair below has a value for interactive runs, then one for items.
--
-- A tenant's record:
--   grants    how many reports have been granted something
--   places    how many positions in line have been given out
--   workers   node -> its latest report, with what it was granted moved from `wanted` to `has`, and:
--     seen      when the report came
--     granted   the reply to it
--     places    its positions in the two lines
local INTERACTIVE, ITEM = 1, 2

local function is_permit_record(record)
  return type(record.workers) == 'table'
end

local function back_of_line(record)
  record.places = record.places + 1
  return record.places
end

-- A worker that wants permits reports twice a second. One that has been silent for two seconds leaves the line.
local function is_in_line(worker, kind)
  return worker and worker.wanted[kind] > 0 and worker.seen > now() - 2000
end

-- Replaces the calling worker's report, and returns its new entry.
local function take_report(record, latest)
  local previous = record.workers[node]
  local worker = {
    serial = latest.serial, has = latest.has, wanted = latest.wanted, full = latest.full,
    seen = now(), granted = {0, 0}, places = {},
  }
  for kind = INTERACTIVE, ITEM do
    worker.places[kind] = is_in_line(previous, kind) and previous.places[kind] or back_of_line(record)
  end
  record.workers[node] = worker
  return worker
end

-- Returns the permits that no worker has, as {all, items}, and the workers that have some and seem to be dead.
--
-- A dead worker's permits are free only once every partition has taken its runs back. The calling worker finds
-- that out, and says so in `gone`. Waiting for a lease is enough, because no worker uses a permit older than that.
local function count_free(record, latest)
  local free, silent = {all = latest.cap[1], items = latest.cap[2]}, {}
  for name, worker in pairs(record.workers) do
    local in_use = worker.has[INTERACTIVE] + worker.has[ITEM]
    local is_silent = in_use > 0 and worker.seen < now() - latest.lease and not call('ZSCORE', WORKERS, name)
    local is_gone = is_silent and latest.gone and latest.gone[name]
    -- A worker without permits is remembered for a minute, so that a late copy of an older report is recognised.
    if is_gone or in_use == 0 and worker.seen < now() - 60000 then
      record.workers[name] = nil
    else
      if is_silent then silent[#silent + 1] = name end
      free.all = free.all - in_use
      free.items = free.items - worker.has[ITEM]
    end
  end
  return free, silent
end

-- Deals free permits to those in one line who are full, or who are not, longest wait first. Only the calling
-- worker can be told of a grant. The others get a hint to report again, and their share is left for them.
local function deal(tenant, record, free, kind, is_full)
  local workers, line = record.workers, {}
  for name, worker in pairs(workers) do
    if is_in_line(worker, kind) and worker.full[kind] == is_full then line[#line + 1] = name end
  end
  table.sort(line, function(a, b) return workers[a].places[kind] < workers[b].places[kind] end)
  for _, name in ipairs(line) do
    local count = math.min(workers[name].wanted[kind], free.all, kind == ITEM and free.items or free.all)
    if count <= 0 then return end
    free.all = free.all - count
    if kind == ITEM then free.items = free.items - count end
    if name == node then
      workers[name].granted[kind] = count
    else
      send_frame(name, PERMIT_FRAME, '-', '0', tenant)
    end
  end
end

-- Counts what the calling worker was granted as in use. If the reply is lost, its next report corrects that.
local function record_grants(record, worker)
  for kind, count in ipairs(worker.granted) do
    if count > 0 then
      worker.has[kind] = worker.has[kind] + count
      worker.wanted[kind] = worker.wanted[kind] - count
      worker.places[kind] = back_of_line(record)
    end
  end
  if worker.granted[INTERACTIVE] + worker.granted[ITEM] > 0 then record.grants = record.grants + 1 end
end

-- Takes in a worker's report on a capped tenant, as JSON: see permitReport in permits_report.go.
-- Replies: how many more interactive runs it may claim, how many more items, the workers that have permits and
-- seem to be dead.
function operations.permits(tenant, report_json)
  local latest = cjson.decode(report_json)
  local record = load_record(PERMITS .. tenant, is_permit_record) or {grants = 0, places = 0, workers = {}}
  local previous = record.workers[node]
  if previous and previous.serial >= latest.serial then -- a resend, or a later report came first
    return {'ok', previous.granted[INTERACTIVE], previous.granted[ITEM], {}}
  end

  local worker = take_report(record, latest)
  local free, silent = count_free(record, latest)
  -- Every eighth grant goes to items first, so that interactive runs cannot starve them.
  local kinds = record.grants % 8 == 7 and {ITEM, INTERACTIVE} or {INTERACTIVE, ITEM}
  for _, is_full in ipairs({false, true}) do
    for _, kind in ipairs(kinds) do deal(tenant, record, free, kind, is_full) end
  end
  record_grants(record, worker)
  save_record(PERMITS .. tenant, record)
  return {'ok', worker.granted[INTERACTIVE], worker.granted[ITEM], silent}
end
