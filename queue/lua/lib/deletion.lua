-- Nothing here can be undone. Moving to history removes things too, so a deletion also needs note_deletion.

-- Deletes a run that has ended or never started, or what is left of a lost one, and a root's descendants.
-- It leaves its session alone.
local function delete_run(id)
  flush_indexes()
  local run = load_run(id)
  if run then
    if run.tree_size then
      for _, descendant in ipairs(call('ZRANGE', trees.index_below(run.tenant, id), '0', '-1')) do
        delete_run(descendant)
      end
      call('DEL', trees.index_below(run.tenant, id))
    end
    for _, key in ipairs(fixed_indexes(run)) do try('ZREM', key, id) end
    try('ZREM', state_index(run.tenant, run.state), id)
    if run.asks then try('ZREM', asking_index(run.tenant), id) end
    if run.request then try('HDEL', REQUESTS, run.request) end
  else
    try('HDEL', trees.PARENTS, id)
  end
  call('DEL', LOG .. id, DATA .. id, SIGNALS .. id, SIGNAL_ORDER .. id)
  erase_record(RUN .. id)
end

-- Deletes all of a session except its runs.
function sessions.remove(tenant, session_id, session)
  local name = tenant .. ':' .. session_id
  sessions.unlist(tenant, session_id, session)
  call('DEL', SESSION_RUNS .. name, SESSION_PINS .. name)
  erase_record(SESSION .. name)
end

-- Deletes all of a batch except its items.
local function erase_batch(id, tenant)
  call('DEL', SPEC .. id, ITEMS .. id, REPLACED_ITEMS .. id, UNSTARTED_ITEMS .. id, OPEN_ITEMS .. id, CUSTOM_IDS .. id)
  try('ZREM', BATCHES .. tenant, id)
  try('ZREM', TIMERS, 'delete ' .. id, 'deadline ' .. id, 'retried ' .. id, 'advance ' .. id)
  erase_record(BATCH .. id)
end

-- Deletes up to 500 of a batch's items, and returns whether the whole batch is gone. If not, a timer goes on with it.
local function delete_some_of_batch(id, batch)
  batch.state = 'deleting'
  tally(id, batch)
  set_timer('delete ' .. id, now())
  begin_step() -- once any item is gone, the batch must stay in this state
  for _ = 1, 500 do
    local item = try('RPOP', ITEMS .. id) or try('RPOP', REPLACED_ITEMS .. id)
    if not item then
      note_deletion(subject('batch', batch.tenant, id))
      if batch.request then try('HDEL', REQUESTS, batch.request) end
      erase_batch(id, batch.tenant)
      return true
    end
    if not load_run(item) then try('ZREM', state_index(batch.tenant, UNSTARTED), item) end
    guard(delete_run, item)
  end
  return false
end
