-- A run's record:
--   tenant, agent, session, batch   what it belongs to
--   labels                          "key=value" lines, and "=user"
--   request, fingerprint            its field in REQUESTS, and a digest of what was asked
--   state                           held, queued, running, waiting, succeeded, failed or cancelled
--   claim, owner                    the fence: a count of claims, and the node that has the latest
--   watchers                        the nodes that want its events, separated by spaces
--   signals                         the size of its SIGNALS hash
--   crashes, orphaned               workers lost since it last made progress; lost since its last entry
--   claimed                         when, if it was claimed from the class "alone"
--   affinity                        the worker that should take it next
--   delayed                         it is a running item that waits out some trouble
--   aside                           it is a queued item in no lane, which waits for the end of this outage
--   stays                           it is a delayed item that stays on its worker to see this outage end
--   retry_of, retried_by            the failed run that it continues; the run that continues it
--   capped                          its leaving may make room under its tenant's cap, and no permit says so
--   announced                       the sequence of the latest run_waiting that it was kept by its owner for
--   faults, fault                   how often it could not be claimed or committed; the latest cause
--   ended                           when
local ENDED = {succeeded = true, failed = true, cancelled = true}

-- The indexes, OWNED and KEPT follow the records: `filed` remembers where each changed run stands in
-- them, and refile moves all runs with one command per key.
local filed = {}

-- The IDs of the batches that must be advanced when the operations are done.
local changed_batches = {}

-- Returns a batch that is about to be changed, or false if its record is lost.
local function change_batch(id)
  local batch = expect(BATCH .. id)
  if batch then
    save(BATCH .. id, batch)
    changed_batches[id] = true
  end
  return batch
end

-- An item whose batch is lost is kept and deleted like any other run.
local function batch_of(run)
  return run.batch and load(BATCH .. run.batch)
end

-- Notes what holds an item up, or with an empty delay that nothing does any more.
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
  run.delayed, run.stays = delayed or nil, delayed and run.stays or nil
  save(RUN .. id, run)
end

-- Notes the outage for which an item has left its worker, or with nil that it no longer waits for that.
local function set_aside(run, outage)
  local batch = change_batch(run.batch)
  if batch then batch.aside = (batch.aside or 0) + (outage and 1 or -1) end
  run.aside = outage
end

local function move(id, run, state, owner)
  if run.aside then set_aside(run, nil) end
  if run.delayed and state ~= 'running' then set_delay(id, run, '') end
  filed[id] = filed[id] or {run.state or false, run.owner or false}
  local batch = run.batch and run.state ~= state and change_batch(run.batch)
  if batch then
    if run.state then batch[run.state] = (batch[run.state] or 0) - 1 end
    batch[state] = (batch[state] or 0) + 1
  end
  run.state, run.owner = state, owner
  save(RUN .. id, run)
end

local function state_index(tenant, state)
  return INDEX .. tenant .. ':state:' .. state
end

-- The indexes that hold a run for all its life.
local function fixed_indexes(run)
  local base = INDEX .. run.tenant
  local keys = {base .. ':agent:' .. run.agent}
  if run.session then keys[2] = base .. ':session:' .. run.session end
  if run.labels then
    for label in string.gmatch(run.labels, '[^\n]+') do keys[#keys + 1] = base .. ':label:' .. label end
  end
  return keys
end

-- Such a run goes on without a claim, so it keeps its place under its tenant's cap.
local function is_kept(state, owner)
  return state == 'waiting' and type(owner) == 'string'
end

-- It cannot be undone, so all that was done before it stands.
local function refile()
  local removals, additions, given, taken = {}, {}, {}, {}
  local function index(key, id)
    add_to(additions, key, '0')
    add_to(additions, key, id)
  end
  for id, was in pairs(filed) do
    local run, state, owner = records[RUN .. id], was[1], was[2]
    if run and run.state ~= state then -- without a record, the step that moved it has been undone
      index(state_index(run.tenant, run.state), id)
      if state then
        add_to(removals, state_index(run.tenant, state), id)
      else
        for _, key in ipairs(fixed_indexes(run)) do index(key, id) end
      end
    end
    if run and (run.owner or false) ~= owner then
      if owner then add_to(given, OWNED .. owner, id) end
      if run.owner then add_to(taken, OWNED .. run.owner, id) end
    end
    if run and is_kept(run.state, run.owner) ~= is_kept(state, owner) then
      add_to(is_kept(state, owner) and given or taken, KEPT .. run.tenant, id)
    end
  end
  filed = {}
  begin_step()
  for key, ids in pairs(removals) do in_slices(try, 'ZREM', key, ids, 1, #ids) end
  for key, ids in pairs(additions) do in_slices(try, 'ZADD', key, ids, 1, #ids) end
  for key, ids in pairs(given) do in_slices(try, 'SREM', key, ids, 1, #ids) end
  for key, ids in pairs(taken) do in_slices(try, 'SADD', key, ids, 1, #ids) end
end

local function cut_log(id, length)
  if length > 0 then call('LTRIM', LOG .. id, 0, length - 1) else call('DEL', LOG .. id) end
end

-- Writes are laid out in ARGV from `at` to `last`: a count, that many entries, then field and value
-- pairs for DATA. The entries come first so that a refused append has written nothing else.
-- write_entries returns how many the log held before.
local function write_entries(id, at)
  local count = tonumber(ARGV[at])
  local length = in_slices(call, 'RPUSH', LOG .. id, ARGV, at + 1, at + count) - count
  on_failure(function() cut_log(id, length) end)
  return length
end

local function write_data(id, at, last)
  for i = at + tonumber(ARGV[at]) + 1, last, 2 do
    add_field('HSET', DATA .. id, ARGV[i], ARGV[i + 1])
  end
end

-- The logs begun in this call that hold one entry, so that a claim need not read them back.
local first_entries = {}

local function store_run(id, run, state, at, last)
  if write_entries(id, at) == 0 and ARGV[at] == '1' then first_entries[id] = ARGV[at + 1] end
  write_data(id, at, last)
  run.claim = 0
  move(id, run, state)
end

local function session_of(run)
  return run.tenant .. ':' .. run.session
end

-- Returns a session's record, or false. One that is lost is made again from the session's runs, so
-- that their turns stay with their user. If none of those is left either, the session starts afresh.
local function load_session(name)
  local session = load(SESSION .. name)
  if session then return session end
  local ids = call('LRANGE', TURNS .. name, 0, -1)
  if #ids == 0 then return false end
  report(SESSION .. name .. ' is missing')
  for _, id in ipairs(ids) do
    local run = load(RUN .. id)
    if run and run.session then
      session = {user = string.match('\n' .. (run.labels or ''), '\n=([^\n]*)') or '', created = now(), updated = now()}
      save(SESSION .. name, session)
      return session
    end
  end
  call('DEL', TURNS .. name, OPEN .. name)
  return false
end

local function erase_session(tenant, id, session)
  local name = tenant .. ':' .. id
  if session.affinity then -- a worker holds connections for it
    try(publish, FLEET, 'session_deleted ' .. cjson.encode({tenant = tenant, user = session.user, session = id}))
  end
  try('ZREM', SESSIONS .. tenant, id)
  try('ZREM', SESSIONS .. tenant .. ':' .. session.user, id)
  call('DEL', TURNS .. name)
  erase(SESSION .. name)
end

-- Deletes an ended or never started run, or what is left of a lost one. Its session is the caller's concern.
local function delete_run(id)
  refile()
  local run = load(RUN .. id)
  if run then
    for _, key in ipairs(fixed_indexes(run)) do try('ZREM', key, id) end
    try('ZREM', state_index(run.tenant, run.state), id)
    if run.request then try('HDEL', REQUESTS, run.request) end
  end
  call('DEL', LOG .. id, DATA .. id, SIGNALS .. id)
  erase(RUN .. id)
end

local function delete_session(tenant, id, session)
  for _, run_id in ipairs(call('LRANGE', TURNS .. tenant .. ':' .. id, 0, -1)) do delete_run(run_id) end
  erase_session(tenant, id, session)
end
