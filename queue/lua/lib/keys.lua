-- Every key of the queue, besides those in internal/store/lua/keys.lua. A name that ends in a colon is
-- completed with the suffix shown. The names are store format 1, so some differ from the code's words.
-- A set "in order" is a sorted set whose scores are all 0, which Redis sorts by member.

-- Runs.
local RUN = PREFIX .. 'run:'                   -- <run>: its record, as JSON: see runs.lua
local LOG = PREFIX .. 'log:'                   -- <run>: list of store.v1.Entry; index = sequence - 1
local DATA = PREFIX .. 'data:'                 -- <run>: hash: its exchange, and <sequence>:<n> -> a payload's chunk
local SIGNALS = PREFIX .. 'signals:'           -- <run>: hash: a signal's key -> its value
local SIGNAL_ORDER = PREFIX .. 'signal_order:' -- <run>: list of those keys after the first, in order
local INDEX = PREFIX .. 'index:'               -- <tenant>:<filter>:<value>: run IDs in order
local REQUESTS = PREFIX .. 'requests'          -- hash: a request_id with its scope -> the ID of its run or batch
-- PREFIX .. 'tickets'                            hash: a series -> its latest ticket; a local of ops/create.lua
-- PREFIX .. 'resends:'                           <round>: hash that expires: a run's ID -> a resend: see resends.go
local TENANTS = PREFIX .. 'tenants'            -- set: every tenant that has had a run or a batch, except the default
local TIMERS = PREFIX .. 'timers'              -- sorted set: "<action> <ID>" -> when it is due

-- Workers and lanes.
local LANE = PREFIX .. 'lane:'                 -- <class>:<tenant>: stream of runnable runs; deleted when empty
local READY = PREFIX .. 'ready:'               -- <class>: sorted set: a tenant with such a lane -> its rotation order
local ACCEPTING = PREFIX .. 'accepting'        -- set: the workers that are not draining
local OWNED = PREFIX .. 'owned:'               -- <node>: set of the runs that it has claimed
local SIGNALLED = PREFIX .. 'signalled:'       -- <node>: set of its runs with signals that it has not read
local WAITING_IN_PLACE = PREFIX .. 'kept:'     -- <tenant>: set of its runs that wait and keep their workers
local SWEPT = PREFIX .. 'swept'                -- exists for a while after a routine sweep; partition 0 only

-- Limits of tenants.
local PERMITS = PREFIX .. 'permits:'           -- <tenant>: JSON: see ops/permits.lua; partition 0 only
local SHARE_WITHDRAWN = PREFIX .. 'near:'      -- <quota>:<tenant>: exists while it is near its limit: see quota.go
local QUOTA_LOCK = PREFIX .. 'lock:'           -- <quota>:<tenant>: the node that is counting it in all partitions
local TALLY = PREFIX .. 'tally:'               -- <tenant>: hash: how many of its items are unfinished, queued, running
local USAGE = PREFIX .. 'usage:'               -- the start of the ledger's keys: see ledger.lua

-- Sessions. A session's name is "<tenant>:<session ID>".
local SESSION = PREFIX .. 'session:'           -- <name>: its record, as JSON: see sessions.lua
local SESSION_RUNS = PREFIX .. 'turns:'        -- <name>: list of all its runs
local SESSION_LINE = PREFIX .. 'open:'         -- <name>: list of those that have not ended; only the first may run
local SESSION_PINS = PREFIX .. 'pins:'         -- <name>: hash: a pin -> the runs that it keeps for a fork: see forks.go
local SESSIONS = PREFIX .. 'sessions:'         -- <scope>: session IDs in order; sessions.lua has the scopes
local SESSION_ACTIVITY = PREFIX .. 'activity:' -- <scope>: sorted set: a session's ID -> its `updated`
local PIN_TASKS = PREFIX .. 'pin_tasks'        -- sorted set: a pin to release or to check -> when: see forks.go

-- Runs that start later. The table also holds the functions of later.lua.
local later = {
  OF_SESSION = PREFIX .. 'later:',             -- <name>: set of a session's runs that wait for their start time
}

-- Trees. The table also holds the functions of trees.lua and tree_repairs.lua, so that earlier files can call them.
local trees = {
  PARENTS = PREFIX .. 'parents',               -- hash: a child that has not ended -> "<parent> <root> <call>"
}

-- Batches.
local BATCH = PREFIX .. 'batch:'               -- <batch>: its record, as JSON: see batch_records.lua
local SPEC = PREFIX .. 'spec:'                 -- <batch>: runnel.v1.BatchSpec
local ITEMS = PREFIX .. 'items:'               -- <batch>: list of each item's latest run
local REPLACED_ITEMS = PREFIX .. 'retired:'    -- <batch>: list of the failed runs that retries have replaced
local UNSTARTED_ITEMS = PREFIX .. 'held:'      -- <batch>: list of the runs that have not been queued yet
local OPEN_ITEMS = PREFIX .. 'fed:'            -- <batch>: set of the runs that have been queued and have not ended
local CUSTOM_IDS = PREFIX .. 'names:'          -- <batch>: hash: custom_id -> its item's index, during the upload
local BATCHES = PREFIX .. 'batches:'           -- <tenant>: batch IDs in order
local ACTIVE_BATCHES = PREFIX .. 'active'      -- set: the batches that have an allowance: see allowances.go

-- Moving to history: see moves.lua.
local MOVED = PREFIX .. 'moved'                -- a Bloom filter of the request IDs and sessions that have moved
local RECENTLY_MOVED = PREFIX .. 'just_moved'  -- sorted set: a subject's digest -> the version of its move or deletion
local DELETED = PREFIX .. 'deleted'            -- sorted set: a subject that history must delete -> up to which version
local MOVER = PREFIX .. 'mover'                -- the node that is moving the partition's runs just now
