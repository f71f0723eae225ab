-- limit(provider, report) -> how many of the caller's interactive calls may start, and how many of
-- its batch calls; the milliseconds until time alone may free more; when the model's latest cooldown
-- began; whether calls must go on asking; the milliseconds left of a cooldown; and the provider's words
-- for the latest refusal. The report is a Demand: see ../../limits.go.
--
-- A provider's record, which exists only while some of its calls are paced:
--   gates                      each worker's latest report on each model, with what it was granted added
--   requests, tokens, filled   the two buckets, and when they were last topped up
--   turn                       a count of grants
--   models                     for each model that has lately been refused:
--     struck, cool, strikes    when the latest cooldown began and when it ends; how many came with no success between
--     message                  the provider's words
--     window, safe             the calls allowed at once, and how many are thought to be safe
--     grown, patience, step    when the window last grew; how long until it grows beyond `safe`, and by how much
--     seen                     the latest report
local provider, report = ARGV[at], cjson.decode(ARGV[at + 1])
local key, model, gate = LIMIT .. provider, report.model, report.model .. ' ' .. node
local limit = load(key) or {turn = 0, filled = 0, requests = 0, tokens = 0, gates = {}, models = {}}
local pace = limit.models[model] or {struck = 0, strikes = 0, cool = 0}
local configured = report.concurrency + report.requests_per_minute + report.tokens_per_minute > 0

local before = limit.gates[gate] or report
if before.serial > report.serial then return {'ok', 0, 0, 0, pace.struck, 1, 0, ''} end -- overtaken on its way
report.node, report.seen, report.served, limit.gates[gate] = node, now(), before.served or 0, report

-- The calls to all of the provider's models, those in flight to each, and those that wait for this one.
local all_active, all_waiting, flying, waiting, askers = 0, 0, {}, 0, {}
for name, other in pairs(limit.gates) do
  local wanted = other.interactive + other.batch
  if other.node ~= node and not call('ZSCORE', WORKERS, other.node) or other.active == 0 and other.seen < now() - 60000 then
    limit.gates[name] = nil
  else
    all_active, flying[other.model] = all_active + other.active, (flying[other.model] or 0) + other.active
    -- A worker with waiting calls reports twice a second. A silent one loses its turn.
    if wanted > 0 and other.seen > now() - 2000 then
      all_waiting, waiting = all_waiting + wanted, waiting + (other.model == model and wanted or 0)
      askers[#askers + 1] = {name = name, model = other.model, served = other.served, interactive = other.interactive, batch = other.batch, size = other.size}
    end
  end
end
local active = flying[model]

-- A bucket holds one second's worth, and may go into debt so that a large call is not starved.
local function fill(level, per_minute, used)
  if per_minute == 0 then return 1 end
  return math.min(level - used + (now() - limit.filled) * per_minute / 60000, math.max(per_minute / 60, 1))
end
limit.requests = fill(limit.requests, report.requests_per_minute, report.requests - before.requests)
limit.tokens = fill(limit.tokens, report.tokens_per_minute, report.tokens - before.tokens)
limit.filled = now()

local successes, refusal, hints = report.successes - before.successes, report.refusal, {}
if successes > 0 and now() >= pace.cool then pace.strikes = 0 end
if refusal then pace.message = refusal.message end
if refusal and refusal.struck >= pace.struck then
  -- The call began after the latest cooldown did, so this is news.
  local crowd = refusal.active + active - report.active
  if not pace.window and not configured then crowd = refusal.active * math.max(call('ZCARD', WORKERS), 1) end
  if crowd > 1 or pace.strikes == 0 or not pace.safe then
    pace.safe = math.max(math.floor(math.min(crowd, pace.window or crowd) * 0.85), 1)
  end
  local pause = refusal.wait > 0 and refusal.wait or math.min(250 * 2 ^ math.min(pace.strikes, 7), 30000)
  pace.struck, pace.strikes, pace.cool = math.max(now(), pace.struck + 1), pace.strikes + 1, now() + pause
  -- Looking for more room will cost another such pause, so the longer it is, the later that comes.
  pace.window, pace.grown, pace.patience, pace.step = 1, pace.cool, math.min(8 * pause, 30000), 1
  hints[model .. ' *'] = true
elseif refusal and pace.window then
  pace.cool = math.max(pace.cool, now() + refusal.wait)
  pace.grown = math.max(pace.grown, pace.cool)
elseif pace.window and pace.window < pace.safe then
  local doubled = now() >= pace.grown + 1000 and pace.window or 0
  if successes + doubled > 0 then
    pace.window, pace.grown = math.min(pace.window + successes + doubled, pace.safe), math.max(now(), pace.cool)
  end
elseif pace.window and active + waiting > pace.window then
  if now() >= pace.grown + pace.patience then
    pace.window, pace.grown = pace.window + math.max(pace.step, math.floor(pace.window / 20)), now()
    pace.patience, pace.step = math.max(pace.patience / 2, 100), math.min(pace.step * 2, 1024)
  end
end
if pace.window and now() > pace.cool + 60000 and active + waiting <= pace.window then
  pace.window, pace.safe, pace.strikes = nil, nil, 0
end
pace.seen, limit.models[model] = now(), pace.window and pace or nil
for name, other in pairs(limit.models) do
  if now() > math.max(other.cool, other.seen) + 60000 then limit.models[name] = nil end
end
if not configured and not pace.window then
  limit.gates[gate] = nil
  if next(limit.models) then save(key, limit) else erase(key) end
  return {'ok', report.interactive, report.batch, 0, pace.struck, 0, 0, ''}
end

-- Deals out the room in turns. What falls to another gate is left for it to come and take.
local room = report.concurrency > 0 and report.concurrency - all_active or math.huge
local requests, tokens, turn = limit.requests, limit.tokens, limit.turn
local granted = {interactive = 0, batch = 0}
local function has_room(name)
  local other = limit.models[name]
  return not other or now() >= other.cool and flying[name] < other.window
end
local function longest_unserved(class)
  local best
  for _, asker in ipairs(askers) do
    if asker[class] > 0 and has_room(asker.model)
      and (not best or asker.served < best.served or asker.served == best.served and asker.name < best.name) then best = asker end
  end
  return best
end
for _ = 1, math.min(room, all_waiting, 256) do
  if requests < 1 or tokens <= 0 then break end
  turn = turn + 1
  -- Every eighth turn goes to batches first, so that interactive calls cannot starve them.
  local class = turn % 8 == 0 and 'batch' or 'interactive'
  if not longest_unserved(class) then class = class == 'batch' and 'interactive' or 'batch' end
  local asker = longest_unserved(class)
  if not asker then break end
  asker[class], asker.served, flying[asker.model] = asker[class] - 1, turn, flying[asker.model] + 1
  if report.requests_per_minute > 0 then requests = requests - 1 end
  if report.tokens_per_minute > 0 then tokens = tokens - asker.size end
  if asker.name == gate then
    granted[class], report[class], report.served = granted[class] + 1, report[class] - 1, limit.turn + granted.interactive + granted.batch + 1
  else
    hints[asker.name] = true
  end
end

-- The next report says what really came of the grants, even if this reply is lost.
local count = granted.interactive + granted.batch
report.active, report.requests, report.tokens = report.active + count, report.requests + count, report.tokens + count * report.size
limit.turn, limit.requests, limit.tokens = limit.turn + count, limit.requests - count, limit.tokens - count * report.size
report.refusal = nil
save(key, limit)
for name in pairs(hints) do call(publish, FLEET, 'limit ' .. provider .. '/' .. name) end

local wait = math.max(pace.cool - now(), 0)
local cooldown = wait
if report.requests_per_minute > 0 then wait = math.max(wait, (1 - requests) * 60000 / report.requests_per_minute) end
if report.tokens_per_minute > 0 then wait = math.max(wait, (1 - tokens) * 60000 / report.tokens_per_minute) end
return {'ok', granted.interactive, granted.batch, math.ceil(wait), pace.struck, 1, cooldown, pace.window and pace.message or ''}
