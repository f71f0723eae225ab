-- The start of every script: the keys and channels that more than one package uses.
--
-- KEYS[1]  the partition's META. Every other key has the same hash tag, and so is in the same slot.
-- KEYS[2]  a key that never exists. While a slot is being moved, Cluster refuses a call that names a
--          missing key. Without this one, it would run the script on the half of the keys that it has.
local call = redis.call

-- Every key and channel of the partition starts with this.
local PREFIX = string.sub(KEYS[1], 1, -#'meta' - 1)

-- A name that ends in a colon is completed with the suffix shown.
local META = KEYS[1]                -- hash: format, partitions, pulse, and the queue's allot_at and plans
local WORKERS = PREFIX .. 'workers' -- sorted set: a worker's node ID -> the time of its last heartbeat
local OUTBOX = PREFIX .. 'outbox:'  -- <endpoint>: sorted set: a webhook to send, as JSON -> when it is due
local HOOKED = PREFIX .. 'hooked'   -- set: every endpoint whose outbox a worker has looked at

-- A message on a channel can be lost, so it is only a hint to look at the keys.
local NODE = PREFIX .. 'node:'      -- <node>: channel to one process: any number of frames
local FLEET = PREFIX .. 'fleet'     -- channel to all processes: "<topic>" or "<topic> <body>"

-- Returns a frame for NODE. Go reads it as a store.Frame.
local function frame(kind, id, number, body)
  return kind .. ' ' .. id .. ' ' .. number .. ' ' .. #body .. '\n' .. body
end

-- Returns the time of this call in milliseconds. It is Redis's, so no other clock has to be right.
local now
do
  local millis
  function now()
    if not millis then
      local time = call('TIME')
      millis = time[1] * 1000 + math.floor(time[2] / 1000)
    end
    return millis
  end
end
