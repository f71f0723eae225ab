-- expire(tenant, index, after, before, retention) -> where the scan stopped, or '' at its end.
-- It looks at a slice of the IDs between two others, and deletes what ended more than `retention`
-- milliseconds ago. A session goes whole, once it has been idle that long; so does a batch.
local tenant, cutoff = ARGV[at], now() - tonumber(ARGV[at + 4])
local batches = ARGV[at + 1] == 'batches'
local key = batches and BATCHES .. tenant or INDEX .. tenant .. ':' .. ARGV[at + 1]

local function expire_batch(id)
  local batch = expect(BATCH .. id)
  if batch and batch.ended and batch.ended <= cutoff and not batch.retention then set_timer('delete ' .. id, now()) end
end

local function expire_run(id)
  local run = load(RUN .. id)
  if not run then -- it is lost, or has just gone with its session
    call('ZREM', key, id)
    return delete_run(id)
  end
  if not run.ended or run.ended > cutoff or batch_of(run) then return end
  local name = run.session and session_of(run)
  local session = name and load_session(name)
  if not session then return delete_run(id) end
  if session.updated <= cutoff and not advance_session(name, false) then delete_session(tenant, run.session, session) end
end

local ids = call('ZRANGEBYLEX', key, '(' .. ARGV[at + 2], '(' .. ARGV[at + 3], 'LIMIT', 0, 200)
for _, id in ipairs(ids) do guard(batches and expire_batch or expire_run, id) end
return {'ok', #ids == 200 and ids[200] or ''}
