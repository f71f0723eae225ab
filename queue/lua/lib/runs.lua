-- A run's record. The fields' names are part of the store format.
--   tenant, agent, session, batch   what it belongs to
--   labels                 a line "key=value" for each label, and "=user"
--   request, fingerprint   its field in REQUESTS, and a digest of the request's content
--   state                  one of the names in states.go
--   claim, owner           the number of its latest claim, and the worker that has that claim, if any.
--                          A commit must name both, which shuts out a worker that has lost the run.
--   watchers               the nodes that want its events, separated by spaces
--   start, interrupts      the time that it waits for; whether it then interrupts its session: see later.lua
--   signals                how many signals it has
--   settings               it can take messages; what a message's request may set: see NewRun in create.go
--   steers                 its request would have joined a run in progress if it could
--   messages               how many messages have joined it; message_bytes is their size
--   asks                   the set of its calls that await an answer, if there are any: see asks.go
--   has_claims             a client has claimed one of its calls
--   sealed                 the claim under which its worker has said that it may be about to end
--   crashes                how many workers have died under it since it last made progress: see crashes.go
--   orphaned               a worker has died under it since its last entry
--   claimed                when it was claimed, if that was from the class ALONE
--   affinity               the worker that should take it next
--   delayed                it is a running item that is delayed
--   grown                  it is an item, and its earlier claims have added so many bytes to the store
--   suspended              it is a suspended item, which is queued but in no lane; the outage that it waits out
--   stays                  it is a delayed item that stays on its worker; the outage whose end it is to notice
--   retry_of, retried_by   the failed run that it continues; the run that continues it
--   capped                 its tenant has a cap and uses no permits, so a worker must be woken when it leaves its own
--   announced              the sequence of the latest run_waiting with which it began to wait in place
--   faults, fault          how often it could not be claimed or committed; the latest cause
--   ended                  when
-- And for a tree, as tree.go describes it:
--   parent, call           the run that delegated to it, and that run's call
--   root, root_session     its ancestor that has no parent, and that one's session. A child's `batch` is its root's.
--   children               the set of its children that have not ended
--   blocked                it is a child that waits for its root's budget or a monthly one
--   budgeted               it is a child whose root had a budget at its latest claim
--   notified               it has had children; what it waited for at its latest webhook: see Entry.awaited
--   tree_size              it is a root; how many descendants it has had
--   tree_spent             what those have spent; tree_budget is what they may

local function is_run(record)
  return type(record.tenant) == 'string' and type(record.state) == 'string'
    and type(record.agent) == 'string' and type(record.claim) == 'number'
end

local function load_run(id)
  return load_record(RUN .. id, is_run)
end

-- Works like load_run, for a run that another key lists. It reports one that is missing.
local function expect_run(id)
  local run = load_run(id)
  if not run then report_missing(RUN .. id) end
  return run
end

local function save_run(id, run)
  save_record(RUN .. id, run)
end

-- Notes why an item is delayed, or with '' that it no longer is.
local function set_delay(id, run, delay)
  local batch, delayed = change_batch(run.batch), delay ~= ''
  if batch then
    batch.delayed = (batch.delayed or 0) - (run.delayed and 1 or 0) + (delayed and 1 or 0)
    if delayed then
      batch.delay = delay
    elseif batch.delayed == 0 then
      batch.delay = nil
    end
  end
  run.delayed = delayed or nil
  if not delayed then run.stays = nil end
  save_run(id, run)
end

-- Notes the outage for which an item is suspended, or with nil that it no longer is.
local function set_suspended(run, outage)
  local batch = change_batch(run.batch)
  if batch then batch.suspended = (batch.suspended or 0) + (outage and 1 or -1) end
  run.suspended = outage
end

-- A batch counts its items' descendants too, so that they share its pace, its room and its pauses. They are left out
-- only of the counts that clients see.
function trees.count_in_batch(batch, run, state, change)
  if run.parent then
    if ENDED[state] then return end
    if state == 'waiting' then state = DELEGATING end
    batch.descendants = (batch.descendants or 0) + change
  end
  batch[state] = (batch[state] or 0) + change
end

-- Every change of a run's state or owner goes through here, so that the indexes and its batch's counts follow.
local function set_state(id, run, state, owner)
  if run.suspended then set_suspended(run, nil) end
  if run.delayed and state ~= 'running' then set_delay(id, run, '') end
  note_indexed(id, run)
  local batch = run.batch and run.state ~= state and change_batch(run.batch)
  if batch then
    if run.state then trees.count_in_batch(batch, run, run.state, -1) end
    trees.count_in_batch(batch, run, state, 1)
  end
  run.state = state
  run.owner = owner
  save_run(id, run)
end

-- Notes of some calls, by ID, whether they await an answer.
local function update_asks(id, run, awaits)
  note_indexed(id, run)
  local asks = run.asks or {}
  for call_id, is_awaiting in pairs(awaits) do asks[call_id] = is_awaiting or nil end
  run.asks = next(asks) and asks or nil
  save_run(id, run)
end

-- After so many faults, a run is claimed only to be failed: see count_fault.
local MOST_FAULTS = 3

-- Makes a record in place of one that is lost, from what the indexes know, so that its batch's counts
-- stay right. The run will be claimed only to be failed.
local function replace_lost_run(id, tenant, state, batch_id)
  report_missing(RUN .. id)
  local run = {
    tenant = tenant, agent = '', batch = batch_id, state = state,
    claim = now(), -- no earlier claim has so high a number
    faults = MOST_FAULTS, fault = 'its record was missing or damaged',
  }
  try('ZREM', asking_index(tenant), id)
  trees.restore_place(id, run)
  save_run(id, run)
  return run
end
