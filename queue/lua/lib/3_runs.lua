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
--   retry_of, retried_by            the failed run that it continues; the run that continues it
--   capped                          it counts against its tenant's cap
--   ended                           when
local ENDED = {succeeded = true, failed = true, cancelled = true}

-- The indexes and OWNED follow the records: `filed` remembers where each changed run stands in
-- them, and refile moves all runs with one command per key.
local filed, additions = {}, {}
local changed_batches = {}

-- Notes what holds an item up, or with an empty delay that nothing does any more.
local function set_delay(id, run, delay)
  local batch, delayed = load(BATCH .. run.batch), delay ~= ''
  batch.delayed = (batch.delayed or 0) - (run.delayed and 1 or 0) + (delayed and 1 or 0)
  if delayed then
    batch.delay = delay
  elseif batch.delayed == 0 then
    batch.delay = nil
  end
  changed_batches[run.batch] = batch
  run.delayed = delayed or nil
  save(RUN .. id, run)
end

local function move(id, run, state, owner)
  if run.delayed and state ~= 'running' then set_delay(id, run, '') end
  filed[id] = filed[id] or {run.state or false, run.owner or false}
  if run.batch and run.state ~= state then
    local batch = load(BATCH .. run.batch)
    if run.state then batch[run.state] = batch[run.state] - 1 end
    batch[state] = (batch[state] or 0) + 1
    changed_batches[run.batch] = batch
  end
  run.state, run.owner = state, owner
  save(RUN .. id, run)
end

local function index_run(key, id)
  add_to(additions, key, '0')
  add_to(additions, key, id)
end

local function refile()
  local removals, taken, given = {}, {}, {}
  for id, was in pairs(filed) do
    local run = records[RUN .. id]
    if run.state ~= was[1] then
      local by_state = INDEX .. run.tenant .. ':state:'
      if was[1] then add_to(removals, by_state .. was[1], id) end
      index_run(by_state .. run.state, id)
    end
    if (run.owner or false) ~= was[2] then
      if was[2] then add_to(given, OWNED .. was[2], id) end
      if run.owner then add_to(taken, OWNED .. run.owner, id) end
    end
  end
  for key, ids in pairs(removals) do call_with('ZREM', key, ids, 1, #ids) end
  for key, ids in pairs(additions) do call_with('ZADD', key, ids, 1, #ids) end
  for key, ids in pairs(given) do call_with('SREM', key, ids, 1, #ids) end
  for key, ids in pairs(taken) do call_with('SADD', key, ids, 1, #ids) end
  filed, additions = {}, {}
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

-- Writes are laid out in ARGV from `at` to `last`: a count, that many entries, then field and value
-- pairs for DATA. The entries come first so that a refused append has written nothing else.
local function write_entries(id, at)
  return call_with('RPUSH', LOG .. id, ARGV, at + 1, at + tonumber(ARGV[at]))
end

local function write_data(id, at, last)
  for i = at + tonumber(ARGV[at]) + 1, last, 2 do
    call('HSET', DATA .. id, ARGV[i], ARGV[i + 1])
  end
end

-- The logs begun in this call that hold one entry, so that a claim need not read them back.
local first_entries = {}

local function store_run(id, run, state, at, last)
  if write_entries(id, at) == 1 then first_entries[id] = ARGV[at + 1] end
  write_data(id, at, last)
  for _, key in ipairs(fixed_indexes(run)) do index_run(key, id) end
  run.claim = 0
  move(id, run, state)
end

local function session_of(run)
  return run.tenant .. ':' .. run.session
end

-- Deletes an ended or never started run, and its session if nothing else is left of that.
local function delete_run(id, run)
  refile()
  for _, key in ipairs(fixed_indexes(run)) do call('ZREM', key, id) end
  call('ZREM', INDEX .. run.tenant .. ':state:' .. run.state, id)
  if run.request then call('HDEL', REQUESTS, run.request) end
  call('DEL', LOG .. id, DATA .. id, SIGNALS .. id)
  erase(RUN .. id)
  if run.session then
    local session = session_of(run)
    call('LREM', TURNS .. session, 1, id)
    if call('EXISTS', TURNS .. session) == 0 then
      local record = load(SESSION .. session)
      if record.affinity then -- a worker holds connections for it
        call(publish, FLEET, table.concat({'session_deleted ' .. run.tenant, record.user, run.session}, '\n'))
      end
      erase(SESSION .. session)
      call('ZREM', SESSIONS .. run.tenant, run.session)
      call('ZREM', SESSIONS .. run.tenant .. ':' .. record.user, run.session)
    end
  end
end

local function delete_session(session)
  for _, id in ipairs(call('LRANGE', TURNS .. session, 0, -1)) do delete_run(id, load(RUN .. id)) end
end
