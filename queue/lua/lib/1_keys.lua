-- The files of this folder, then ../main.lua with one function per file of ../ops, make one script.
--
-- KEYS[1]  the partition's meta key. Every other key shares its hash tag, and so its slot.
-- KEYS[2]  a key that never exists. With it, Cluster refuses the call while the slot is being
--          moved, and does not run it on half of the keys.
-- ARGV[1]  the calling process's node ID
-- ARGV[2]  PUBLISH or SPUBLISH
-- ARGV[3]  the names of the webhook endpoints, separated by spaces
-- ARGV[4…] operations, each as: name, argument count, arguments
local call = redis.call
local node, publish, webhooks = ARGV[1], ARGV[2], ARGV[3]
local P = string.sub(KEYS[1], 1, -#'meta' - 1)

-- Every key is P, one of these, and the suffix shown. This table is store format 1.
local META = KEYS[1]                -- hash: format, partitions, plan:<hash>
local TENANTS = P .. 'tenants'      -- set: every tenant that has had a run
local REQUESTS = P .. 'requests'    -- hash: scoped request_id -> run or batch ID
local RUN = P .. 'run:'             -- <run>: JSON, see 3_runs.lua
local LOG = P .. 'log:'             -- <run>: list of store.v1.Entry; index = sequence - 1
local DATA = P .. 'data:'           -- <run>: hash: turn, and <sequence>:<n> for a payload's chunks
local SIGNALS = P .. 'signals:'     -- <run>: hash: key -> what the run's owner is asked to record
local INDEX = P .. 'index:'         -- <tenant>:<filter>:<value>: run IDs, all with score 0
local LANE = P .. 'lane:'           -- <class>:<tenant>: stream of runnable runs; exists while not empty
local READY = P .. 'ready:'         -- <class>: tenants with such a lane, in the order of their turns
local WORKERS = P .. 'workers'      -- sorted set: node -> its last heartbeat
local ACCEPTING = P .. 'accepting'  -- set: the workers that are not draining
local OWNED = P .. 'owned:'         -- <node>: set of the runs that it has claimed
local KEPT = P .. 'kept:'           -- <tenant>: set of its runs that wait and keep their workers meanwhile
local SIGNALLED = P .. 'signalled:' -- <node>: set of its runs with signals that it has not read
local TIMERS = P .. 'timers'        -- sorted set: "<action> <ID>" -> when
local OUTBOX = P .. 'outbox:'       -- <endpoint>: sorted set: webhooks to send, as JSON -> when
local LIMIT = P .. 'limit:'         -- <provider>: JSON: what the fleet is using of its limits; partition 0 only
local PROBES = P .. 'probes'        -- sorted set: a model that is down, or "sweep" -> when it may next be tried;
                                    -- partition 0 only
local PERMITS = P .. 'permits:'     -- <tenant>: JSON: which workers use its cap; partition 0 of several only
local NEAR = P .. 'near:'           -- <quota>:<tenant>: exists while it is near its limit, see 7_quotas.lua
local QUOTA_LOCK = P .. 'lock:'     -- <quota>:<tenant>: the node that is counting it in all partitions
local SESSION = P .. 'session:'     -- <tenant>:<session>: JSON: user, created, updated, affinity, guards
local TURNS = P .. 'turns:'         -- <tenant>:<session>: list of its runs
local OPEN = P .. 'open:'           -- <tenant>:<session>: list of those not ended; only the first may run
local SESSIONS = P .. 'sessions:'   -- <tenant> and <tenant>:<user>: session IDs, all with score 0
local BATCH = P .. 'batch:'         -- <batch>: JSON, see 5_batches.lua
local SPEC = P .. 'spec:'           -- <batch>: runnel.v1.BatchSpec
local ITEMS = P .. 'items:'         -- <batch>: list of each item's latest run
local RETIRED = P .. 'retired:'     -- <batch>: list of the runs that retries replaced
local HELD = P .. 'held:'           -- <batch>: list of the runs outside its window
local FED = P .. 'fed:'             -- <batch>: set of the runs that have left HELD and not ended
local NAMES = P .. 'names:'         -- <batch>: hash: custom_id -> index, during the upload
local TALLY = P .. 'tally:'         -- <tenant>: hash: how many of its items are unfinished, queued and running
local SIGN_INS = P .. 'sign_ins'    -- hash: the sealed sign-ins of MCP servers; partition 0 only
local BATCHES = P .. 'batches:'     -- <tenant>: batch IDs, all with score 0

-- Channels. What they carry is a hint: the keys are the truth.
local NODE = P .. 'node:'           -- <node>: frames "<kind> <run> <sequence> <size>\n<body>":
                                    -- e is an entry, s says that a run has signals, w that runs wait;
                                    -- p names a tenant whose permits are free; q and a come from tell
local FLEET = P .. 'fleet'          -- "work", or "<topic> <text>"

local GROUP = 'workers'             -- the consumer group of every lane
