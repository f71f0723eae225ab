-- claim(room, caps, permits, (class, most)…) -> whether runs are left that more room would have taken;
-- with permits, a list of {tenant, is of items, length} for the capped tenants' lanes that still hold
-- runs; then for each run claimed: {ID, claim, class, is an item, crashes, orphaned, log length, first
-- entry if it fits, signals, its session's guards, the fault that it is to be failed for or '', tenant}.
-- It takes up to `room` runs from the classes in order, and within a class from the tenants in
-- turn. Items already taken count against the `most` of a later class of items.
-- caps is a JSON object, or empty: tenant -> the most it may have running, and the most items among those.
-- permits is empty if none are needed, or else a JSON object: tenant -> how many of its interactive runs
-- may be taken, and how many of its items. See ../../permits.go.
local caps = ARGV[at + 1] ~= '' and cjson.decode(ARGV[at + 1])
local permits = ARGV[at + 2] ~= '' and cjson.decode(ARGV[at + 2])
local RUNS_LEFT, LANE_MOVED = 1, 2 -- the second, although no claim came of it
local waiting, progress = {}, {room = tonumber(ARGV[at]), items = 0}
local reply = {'ok', 0, waiting}

-- Returns the run's part of the reply, or nothing if it is not to run now.
local function claim(id, class, tenant)
  local run = load_queued(id, tenant)
  if not run then return end
  local batch = batch_of(run)
  if paused(run) or batch and run.claim == 0 and started_items(batch) >= paced(batch) then return hold(id, run) end

  local fault, signals = (run.faults or 0) >= MOST_FAULTS and run.fault or '', {}
  if run.batch and (not batch or batch.state == 'cancelling') then -- a lost batch has no budget to spend
    signals = {'cancel', 'batch'}
  elseif run.signals and fault == '' then
    signals = call('HGETALL', SIGNALS .. id)
  end
  local length = first_entries[id] and 1 or call('LLEN', LOG .. id)
  local first = first_entries[id] or room_after(0) and call('LINDEX', LOG .. id, 0) or ''
  local session = run.session and load_session(session_of(run))
  run.claim, run.capped = run.claim + 1, caps and caps[tenant] and not permits or nil
  if class == 'alone' then run.claimed = now() end
  move(id, run, 'running', node)
  return {id, run.claim, class, run.batch and 1 or 0, run.crashes or 0, run.orphaned and 1 or 0,
    length, room_after(#first) and first or '', signals, session and session.guards or '', fault, tenant}
end

local function could_not_claim(id, cause)
  local run = load(RUN .. id)
  if run and run.state == 'queued' then count_fault(id, run, cause) end
end

local function room_under(cap, tenant, class)
  refile()
  local room = cap[1] - call('ZCARD', state_index(tenant, 'running'))
  -- A run that waits on its worker keeps its permit, if it has one.
  if room > 0 and not permits then room = room - call('SCARD', KEPT .. tenant) end
  if room > 0 and holds_items(class) then room = math.min(room, cap[2] - count_items(tenant, 'running')) end
  return room
end

-- Claims up to `most` runs from one lane.
local function serve(tenant, class, most)
  local cap, kind = caps and caps[tenant], holds_items(class) and 2 or 1
  local unused = cap and permits and (permits[tenant] or {0, 0})
  if unused then most = math.min(most, unused[kind]) end
  if cap and most > 0 then most = math.min(most, room_under(cap, tenant, class)) end
  local ids, emptied = {}, false
  if most > 0 then ids, emptied = take(class, tenant, most) end
  for _, id in ipairs(ids) do
    local ok, result = guard(claim, id, class, tenant)
    if ok and result then
      reply[#reply + 1] = result
      progress.items = progress.items + result[4]
      if unused then unused[kind] = unused[kind] - 1 end
      progress.room = class == 'alone' and 0 or progress.room - 1 -- such a run is claimed with no other
    else
      if not ok then guard(could_not_claim, id, result) end
      reply[2] = LANE_MOVED
    end
  end
  if emptied then return end
  -- An empty lane counts as one run, or no claim would ever come to clear it away.
  if unused then waiting[#waiting + 1] = {tenant, kind - 1, math.max(call('XLEN', LANE .. class .. ':' .. tenant), 1)} end
  if not unused or unused[kind] > 0 then reply[2] = math.max(reply[2], RUNS_LEFT) end
end

for i = at + 3, last, 2 do
  local class, claimed_before = ARGV[i], #reply
  local most = math.min(tonumber(ARGV[i + 1]) - (holds_items(class) and progress.items or 0), progress.room)
  local tenants = try('ZRANGE', READY .. class, 0, -1) or {}
  for n, tenant in ipairs(tenants) do
    guard(serve, tenant, class, math.ceil((most - (#reply - claimed_before)) / (#tenants - n + 1)))
  end
end
-- Whoever owns a run must be among the workers, or no one would notice its death.
if #reply > 3 then
  call('ZADD', WORKERS, now(), node)
  if reply[2] ~= 0 or #waiting > 0 then to_wake.one = true end
end
return reply
