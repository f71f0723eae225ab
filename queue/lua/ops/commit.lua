-- commit(id, claim, after, change, writes…) -> whether the run's batch is paused.
-- It appends to the log of a run that the caller owns, if that holds `after` entries. A resend gets
-- the first reply and changes nothing. Refusal: lost.
--
-- change is empty or a JSON object:
--   progress             a step was completed, so earlier crashes were not this run's doing
--   input, output, cost  what the entries spent
--   unknown, denied      1 if they end an item with success, although a call has an unknown outcome, or was denied
--   delay                for an item: what holds it up now, or an empty text
--   affinity             the worker that should take the run, or its session, next
--   guards               with a state that ends the run: its session's guards from now on
--   to                   a state that ends the run; "queued" to hand it over; "waiting"; or "running"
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
if length ~= after then return length == sequence and {'ok', paused(run) and 1 or 0} or {'lost'} end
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
if run.batch then
  local batch = load(BATCH .. run.batch)
  for _, field in ipairs({'input', 'output', 'cost', 'unknown', 'denied'}) do batch[field] = (batch[field] or 0) + (change[field] or 0) end
  changed_batches[run.batch] = batch
  stop = batch.state ~= 'cancelling' and over_budget(batch)
  if change.delay then set_delay(id, run, change.delay) end
end

local to, affinity = change.to, change.affinity
local unread = (run.signals or 0) ~= (change.seen or 0)
if ENDED[to or ''] then
  finish(id, run, to, sequence, affinity, change.guards or '')
elseif to == 'running' or change.hold and unread then
  move(id, run, 'running', node)
elseif change.hold then
  move(id, run, 'waiting', node)
  notify('run.waiting', id, sequence)
elseif to then
  disown(run)
  run.affinity = affinity
  if to == 'queued' or unread then
    enqueue(id, run)
  else
    move(id, run, 'waiting')
    if change.wake then call('ZADD', TIMERS, now() + change.wake, 'wake ' .. id) end
    notify('run.waiting', id, sequence)
  end
end
return {'ok', stop and 1 or 0}
