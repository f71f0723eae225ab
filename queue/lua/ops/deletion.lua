-- Deletes a session that has no run left in Redis.
local function erase_session(tenant, session_id, session)
  note_deletion(subject('session', tenant, session_id))
  if session.affinity then -- a worker has MCP connections for it, and closes them on peers.SessionDeleted
    local owner = {tenant = tenant, user = session.user, session = session_id}
    try(publish, FLEET, 'session_deleted ' .. cjson.encode(owner))
  end
  remove_session(tenant, session_id, session)
end

local function delete_session(tenant, session_id, session)
  for _, id in ipairs(call('LRANGE', SESSION_RUNS .. tenant .. ':' .. session_id, '0', '-1')) do delete_run(id) end
  erase_session(tenant, session_id, session)
end

-- Deletes a run, wherever it is, and its session if that has no other run. `session_id` is nil for none.
local function erase_run(tenant, id, session_id)
  local name = session_id and tenant .. ':' .. session_id
  local session = name and load_session(name)
  note_deletion(subject('run', tenant, id))
  delete_run(id)
  if session then
    call('LREM', SESSION_RUNS .. name, '1', id)
    if call('EXISTS', SESSION_RUNS .. name) == 0 then erase_session(tenant, session_id, session) end
  end
end

-- Deletes an ended run, and its session if that has no other run.
-- Refusals: missing, in_batch, active.
function operations.delete_run(tenant, id)
  local run = if_visible_to(tenant, load_run(id))
  if not run then return {'missing'} end
  if batch_of(run) then return {'in_batch'} end
  if not ENDED[run.state] then return {'active'} end
  erase_run(run.tenant, id, run.session)
  return {'ok'}
end

-- Deletes a run that the caller has found in history. Its session, if history has that, must have been recalled.
-- Refusal: moved.
function operations.delete_moved_run(tenant, id, session_id, asked)
  if session_id ~= '' and must_ask_history(subject('session', tenant, session_id), asked) then return {'moved'} end
  erase_run(tenant, id, session_id ~= '' and session_id or nil)
  return {'ok'}
end

-- Deletes a session or a batch that the caller has found in history, as `kind` says, unless Redis has it.
-- Refusal: moved.
function operations.delete_moved(kind, tenant, id, asked)
  local name = subject(kind, tenant, id)
  local is_here = kind == 'batch' and load_batch(id) or kind == 'session' and load_session(tenant .. ':' .. id)
  if is_here or must_ask_history(name, asked) then return {'moved'} end
  note_deletion(name)
  return {'ok'}
end

-- Takes note of a deletion that no other operation counts, whose content may still be in the append-only file.
function operations.count_deletion()
  call('HINCRBY', META, 'deleted', '1')
  return {'ok'}
end

-- Deletes a session whose runs have all ended, and those runs. If `user` is given, the session must be theirs.
-- Refusals: missing, active.
function operations.delete_session(tenant, session_id, user)
  local name = tenant .. ':' .. session_id
  local session = load_session(name)
  if not session or user and session.user ~= user then
    if user then call('ZREM', SESSIONS .. tenant .. ':' .. user, session_id) end -- what a lost record has left
    return {'missing'}
  end
  if first_in_line(name, false) then return {'active'} end
  delete_session(tenant, session_id, session)
  return {'ok'}
end

-- Deletes part of a batch that never started, or if `even_ended` is '1' of one that has ended.
-- Replies: whether the whole batch is gone. Refusals: missing, active.
function operations.delete_batch(tenant, id, even_ended)
  local batch = if_visible_to(tenant, load_batch(id))
  if not batch then return {'missing'} end
  local may_delete = batch.state == 'uploading' or batch.state == 'deleting' or batch.ended and even_ended == '1'
  if not may_delete then return {'active'} end
  return {'ok', delete_some_of_batch(id, batch) and 1 or 0}
end

-- A session is deleted whole, once it has been idle for as long as the retention. An item goes with its batch.
local function expire_run(id, cutoff, index)
  local run = load_run(id)
  if not run then -- it is lost, or has just been deleted with its session
    call('ZREM', index, id)
    return delete_run(id)
  end
  if not run.ended or run.ended > cutoff or batch_of(run) then return end
  local name = run.session and session_name(run)
  local session = name and load_session(name)
  if not session then return erase_run(run.tenant, id) end
  if session.updated <= cutoff and not first_in_line(name, false) then
    delete_session(run.tenant, run.session, session)
  end
end

-- A batch with a retention of its own has a timer for that already.
local function expire_batch(id, cutoff)
  local batch = load_batch(id)
  if not batch then return report_missing(BATCH .. id) end
  if batch.ended and batch.ended <= cutoff and not batch.retention then set_timer('delete ' .. id, now()) end
end

local function expire_slice(expire, index, after, before, retention)
  local SLICE = 200
  local ids = call('ZRANGEBYLEX', index, '(' .. after, '(' .. before, 'LIMIT', '0', SLICE)
  for _, id in ipairs(ids) do guard(expire, id, now() - tonumber(retention), index) end
  return {'ok', ids[SLICE] or ''}
end

-- Looks at a slice of a tenant's runs in one state, between the IDs `after` and `before`, and deletes those
-- that ended more than `retention` milliseconds ago.
-- Replies: the ID to go on from, or '' at the end.
function operations.expire_runs(tenant, state, after, before, retention)
  return expire_slice(expire_run, state_index(tenant, state), after, before, retention)
end

-- Does for a tenant's batches what expire_runs does for its runs.
function operations.expire_batches(tenant, after, before, retention)
  return expire_slice(expire_batch, BATCHES .. tenant, after, before, retention)
end
