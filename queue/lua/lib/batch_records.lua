-- A batch's record. The fields' names are part of the store format.
--   tenant, agent, labels   as for a run
--   request, fingerprint    as for a run
--   state                   uploading, running, paused, cancelling, completed, cancelled or deleting
--   items                   how many items are stored
--   <each state of a run>   how many items are in that state
--   invalid                 how many of the failed items were stored as such, and never ran
--   descendants             how many of the runs in those counts are not items, but items' descendants
--   delayed                 how many running items are delayed
--   delay                   the latest runnel.v1.Delay of those, as JSON
--   suspended               how many queued items are suspended: see suspend.go
--   staying                 outage -> the delayed item that stays on its worker to notice the end of that outage
--   unknown, denied         how many items have succeeded with a call whose outcome is unknown, or that was denied
--   pace                    limits the items in progress once many have been delayed: see most_at_pace
--   allowance               how many bytes its items may add to the store in all, while it is active: see allowances.go
--   grown                   how many its ended items have added
--   largest                 the most that one item has added lately
--   short_since             when its unstarted items began to wait for room in the store
--   input, output, cost     what has been spent
--   counted                 node -> the serial of its latest commit whose spending those include
--   max_tokens, max_cost    the budget, to the 14 digits that cjson keeps
--   budget                  the budget exactly as it was given, as JSON
--   hold                    the monthly budget that it waits for, as JSON: see holds.go
--   deadline, retention     in milliseconds
--   linger                  for how many milliseconds an unfinished upload is kept after its latest item
--   created, ended          when
--   expired                 its deadline cancelled it
--   changes                 how many webhooks it has had, which tells one from the next
--   resting                 it is paused, and none of its items is running any more
--   retrying                failed items are being replaced, so it must not end yet
--   tallied                 what it has added to its tenant's TALLY
--   moved                   how many of its runs are in history and not in Redis
--   refilled                UNSTARTED_ITEMS was lost and has been rebuilt, and no item has left it since

local function is_batch(record)
  return type(record.tenant) == 'string' and type(record.state) == 'string' and type(record.items) == 'number'
end

local function load_batch(id)
  return load_record(BATCH .. id, is_batch)
end

-- Returns a batch as a tenant sees it. One that is being deleted is already gone.
local function load_batch_for(tenant, id)
  local batch = if_visible_to(tenant, load_batch(id))
  return batch and batch.state ~= 'deleting' and batch
end

-- Returns the batch of an item, which must not be changed. An item whose batch is lost has none, and
-- is then treated like any other run.
local function batch_of(run)
  return run.batch and peek_record(BATCH .. run.batch, is_batch)
end

-- change_batch(id) returns a batch that is about to be changed, or false if its record is lost.
-- changed_batches() returns those batches' IDs as the keys of a table, which must not be changed.
--
-- Each is advanced at the end of the call: see finish/batches.lua. That is harmless if nothing has
-- changed, so an ID stays if its step fails.
local change_batch, changed_batches
do
  local ids = {}

  function change_batch(id)
    local batch = load_batch(id)
    if not batch then
      report_missing(BATCH .. id)
      return false
    end
    save_record(BATCH .. id, batch)
    ids[id] = true
    return batch
  end

  function changed_batches()
    return ids
  end
end
