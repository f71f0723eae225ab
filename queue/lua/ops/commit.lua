-- commit(id, claim, after, change, writes…) -> whether the run's batch is paused.
-- It appends to the log of a run that the caller owns, if that holds `after` entries. A resend
-- appends nothing, and makes only that part of its change which the records lack. Refusal: lost.
--
-- change is empty or a JSON object:
--   progress             a step was completed, so earlier crashes were not this run's doing
--   input, output, cost  what the entries spent
--   unknown, denied      1 if they end an item with success, although a call has an unknown outcome, or was denied
--   serial               with any of those five: a number that rises with each such commit of the caller
--   delay                for an item: what holds it up now, or an empty text
--   affinity             the worker that should take the run, or its session, next
--   guards               with a state that ends the run: its session's guards from now on
--   to                   a state that ends the run; "queued" to hand it over; "waiting"; or "running"
--   aside                with "queued": the outage whose end the item is to wait for, in no lane
--   hold                 with "waiting": the caller keeps the run meanwhile
--   seen                 with "waiting": how many signals the caller had read
--   wake                 with "waiting": milliseconds until the run must be looked at again
local id, after = ARGV[at], tonumber(ARGV[at + 2])
local run = load(RUN .. id)
if not run or run.claim ~= tonumber(ARGV[at + 1]) then return {'lost'} end
local sequence = after + tonumber(ARGV[at + 4])
if run.owner ~= node then -- unless this is a resend of the commit that let the run go
  return not run.owner and call('LLEN', LOG .. id) == sequence and {'ok', 0} or {'lost'}
end

local length = append(id, run, after, at + 4, last)
if length ~= after then
  if length ~= sequence then return {'lost'} end
  write_data(id, at + 4, last)
end
if run.orphaned and sequence > after then
  run.orphaned = nil
  save(RUN .. id, run)
end
if ARGV[at + 3] == '' then return {'ok', paused(run) and 1 or 0} end

local change, stop = cjson.decode(ARGV[at + 3]), false
if change.progress and run.crashes then
  run.crashes = nil
  save(RUN .. id, run)
end
local batch = run.batch and change_batch(run.batch)
if batch then
  -- The mark is in the same record as the sums, so no commit is in one without the other.
  local counted = batch.counted or {}
  if (change.serial or 0) > (counted[node] or 0) then
    counted[node], batch.counted = change.serial, counted
    for _, field in ipairs({'input', 'output', 'cost', 'unknown', 'denied'}) do
      batch[field] = math.min((batch[field] or 0) + (change[field] or 0), 1e300) -- JSON has no infinity
    end
  end
  stop = batch.state ~= 'cancelling' and over_budget(batch)
  if change.delay then set_delay(id, run, change.delay) end
end

local to, affinity = change.to, change.affinity
local unread = (run.signals or 0) ~= (change.seen or 0)
if ENDED[to or ''] then
  finish(id, run, to, sequence, affinity, change.guards or '')
elseif to == 'running' then
  remove_member(KEPT .. run.tenant, id) -- whoever has signalled it may not have done so
  move(id, run, 'running', node)
elseif change.hold then
  if run.announced ~= sequence then
    run.announced = sequence
    move(id, run, unread and 'running' or 'waiting', node)
    if not unread then notify('run.waiting', id, sequence) end
  end
elseif to then
  disown(run)
  run.affinity = affinity
  if change.aside and not unread and staying_item(batch, change.aside) then
    move(id, run, 'queued')
    set_aside(run, change.aside)
  elseif to == 'queued' or unread then
    enqueue(id, run)
  else
    move(id, run, 'waiting')
    if change.wake then add_scored(TIMERS, now() + change.wake, 'wake ' .. id) end
    notify('run.waiting', id, sequence)
  end
end
return {'ok', stop and 1 or 0}
