-- The configured rates are two token buckets, one for requests and one for tokens. A bucket holds at
-- most one second's worth. Its level may fall below zero, so that a call which is larger than the
-- whole bucket can start too. Later calls then wait until the level has risen again.
local MINUTE = 60000

local function filled_level(level, per_minute, elapsed)
  if per_minute == 0 then return 1 end -- there is no limit, so there is always room
  return math.min(level + elapsed * per_minute / MINUTE, math.max(per_minute / 60, 1))
end

-- Takes out what a gate has used between its previous demand and this one, and adds what time has brought.
local function fill_buckets(record, demand, previous)
  local elapsed = now() - record.filled
  local used_requests = demand.requests - previous.requests
  local used_tokens = demand.tokens - previous.tokens
  record.requests = filled_level(record.requests - used_requests, demand.requests_per_minute, elapsed)
  record.tokens = filled_level(record.tokens - used_tokens, demand.tokens_per_minute, elapsed)
  record.filled = now()
end

-- Returns the milliseconds until a bucket has room for a call. The result is negative if it has more than that now.
local function time_until_room(level, per_minute)
  if per_minute == 0 then return 0 end
  return (1 - level) * MINUTE / per_minute
end
