-- What the fleet is using of one provider's limits is in one record, which exists only while some of
-- the provider's calls are paced. Its fields:
--   gates             "<model> <node>" -> that worker's latest demand on that model (see demand.go), with
--                     what it was granted counted as in flight, and with these added:
--     node              the worker
--     seen              when the demand came
--     served            the number of its latest grant: see rotation.lua
--   requests, tokens  the levels of the two buckets: see buckets.lua
--   filled            when the buckets were last filled
--   turn              how many calls have been granted
--   models            for each model that has lately been refused, its state: see window.lua
local LIMIT = PREFIX .. 'limit:' -- <provider>: the record, as JSON

-- A gate or a model is forgotten after this many milliseconds without a report.
local FORGET_AFTER = 60000

-- A gate with waiting calls reports twice a second. After this many milliseconds without a report, no
-- room is kept for its calls.
local SILENT_AFTER = 2000

-- Returns a provider's record. One that is missing or damaged starts afresh, and the gates' next
-- reports fill it in again.
local function load_record(provider)
  local key = LIMIT .. provider
  local json = try('GET', key)
  if json then
    local decoded, record = pcall(cjson.decode, json)
    if decoded and type(record) == 'table' and type(record.gates) == 'table' and type(record.models) == 'table' then
      return record
    end
    report(key .. ' is damaged')
  end
  return {turn = 0, filled = 0, requests = 0, tokens = 0, gates = {}, models = {}}
end

local function save_record(provider, record)
  call('SET', LIMIT .. provider, cjson.encode(record))
end

local function delete_record(provider)
  call('DEL', LIMIT .. provider)
end

-- Removes the gates of dead workers, whose calls are no longer in flight, and those that have long been idle.
local function forget_gates(record)
  for name, gate in pairs(record.gates) do
    local is_dead = gate.node ~= node and not call('ZSCORE', WORKERS, gate.node)
    local is_idle = gate.active == 0 and gate.seen < now() - FORGET_AFTER
    if is_dead or is_idle then record.gates[name] = nil end
  end
end

-- Adds up the calls of all gates, and returns:
--   active, waiting        the calls to all of the provider's models that are in flight, and that wait
--   active_to, waiting_for the same for each model
--   candidates             a copy of each gate that has waiting calls, for rotation.lua to work on
local function count_calls(record)
  local calls = {active = 0, waiting = 0, active_to = {}, waiting_for = {}, candidates = {}}
  for name, gate in pairs(record.gates) do
    local model = gate.model
    local waiting = gate.seen > now() - SILENT_AFTER and gate.interactive + gate.batch or 0
    calls.active = calls.active + gate.active
    calls.waiting = calls.waiting + waiting
    calls.active_to[model] = (calls.active_to[model] or 0) + gate.active
    calls.waiting_for[model] = (calls.waiting_for[model] or 0) + waiting
    if waiting > 0 then
      calls.candidates[#calls.candidates + 1] = {
        name = name, node = gate.node, model = model, served = gate.served,
        interactive = gate.interactive, batch = gate.batch, size = gate.size,
      }
    end
  end
  return calls
end
