-- The fleet's room is shared out one call at a time, each to the gate that was served longest ago.
-- Interactive calls go before those of batches.
--
-- Only the gate that is reporting can be told of a grant. So the whole rotation is worked out on a copy,
-- that gate takes its share, and the others get a hint to come and take theirs.

-- Every so many grants go to batches first, so that interactive calls cannot starve them.
local BATCH_FIRST_EVERY = 8

-- This bounds the time that one report takes. A gate that has more calls waiting reports again at once.
local MOST_SHARED_OUT = 256

local function served_before(a, b)
  if a.served ~= b.served then return a.served < b.served end
  return a.name < b.name
end

-- Returns the gate whose call of one priority, 'interactive' or 'batch', is next, or nil if none can start.
local function next_of_priority(record, calls, priority)
  local best
  for _, gate in ipairs(calls.candidates) do
    local can_start = gate[priority] > 0 and window_has_room(record.models[gate.model], calls.active_to[gate.model])
    if can_start and (not best or served_before(gate, best)) then best = gate end
  end
  return best
end

-- Returns the gate and the priority that get the grant with a number.
local function next_in_rotation(record, calls, number)
  local first, second = 'interactive', 'batch'
  if number % BATCH_FIRST_EVERY == 0 then first, second = second, first end
  local gate = next_of_priority(record, calls, first)
  if gate then return gate, first end
  return next_of_priority(record, calls, second), second
end

-- Works out the rotation without changing the record, and returns:
--   interactive, batch  how many calls of the reporting gate may start
--   others              the other gates that have a share, by name
--   requests, tokens    the levels that the buckets will have once every gate has taken its share
local function share_out(record, demand, calls, own_name)
  local shares = {interactive = 0, batch = 0, others = {}, requests = record.requests, tokens = record.tokens}
  local room = demand.concurrency > 0 and demand.concurrency - calls.active or math.huge
  for number = record.turn + 1, record.turn + math.min(room, calls.waiting, MOST_SHARED_OUT) do
    if shares.requests < 1 or shares.tokens <= 0 then break end
    local gate, priority = next_in_rotation(record, calls, number)
    if not gate then break end
    gate[priority] = gate[priority] - 1
    gate.served = number
    calls.active_to[gate.model] = calls.active_to[gate.model] + 1
    if demand.requests_per_minute > 0 then shares.requests = shares.requests - 1 end
    if demand.tokens_per_minute > 0 then shares.tokens = shares.tokens - gate.size end
    if gate.name == own_name then
      shares[priority] = shares[priority] + 1
    else
      shares.others[gate.name] = gate
    end
  end
  return shares
end

-- Records that the reporting gate's share has started. If the reply is lost, the gate's next demand
-- has the true counts, and the difference goes back into the buckets.
local function take_share(record, demand, shares)
  local count = shares.interactive + shares.batch
  if count == 0 then return end
  local tokens = count * demand.size
  record.turn = record.turn + count
  record.requests = record.requests - count
  record.tokens = record.tokens - tokens
  demand.served = record.turn
  demand.interactive = demand.interactive - shares.interactive
  demand.batch = demand.batch - shares.batch
  demand.active = demand.active + count
  demand.requests = demand.requests + count
  demand.tokens = demand.tokens + tokens
end
