-- limit(provider, report) -> how many of the caller's interactive calls may start, and how many of
-- its batch calls; the milliseconds until time alone may free more; when the latest cooldown began;
-- and whether calls must go on asking. The report is a Demand: see ../../limits.go.
--
-- A provider's record, which exists only while its calls are paced:
--   nodes                      each worker's latest report, with what it was granted added
--   requests, tokens, filled   the two buckets, and when they were last topped up
--   turn                       a count of grants
--   struck, cool, strikes      when the latest cooldown began and when it ends; how many came with no success between
--   window, safe               since then: the calls allowed at once, and how many are thought to be safe
--   grown, patience, step      when the window last grew; how long until it grows beyond `safe`, and by how much
local provider, report = ARGV[at], cjson.decode(ARGV[at + 1])
local key = LIMIT .. provider
local limit = load(key) or {turn = 0, struck = 0, strikes = 0, cool = 0, filled = 0, requests = 0, tokens = 0, nodes = {}}
local configured = report.concurrency + report.requests_per_minute + report.tokens_per_minute > 0

local before = limit.nodes[node] or report
if before.serial > report.serial then return {'ok', 0, 0, 0, limit.struck, 1} end -- overtaken on its way
report.seen, report.served, limit.nodes[node] = now(), before.served or 0, report

local active, waiting, askers = 0, 0, {}
for name, other in pairs(limit.nodes) do
  if name ~= node and not call('ZSCORE', WORKERS, name) then
    limit.nodes[name] = nil
  else
    active = active + other.active
    -- A worker with waiting calls reports twice a second. A silent one loses its turn.
    if other.interactive + other.batch > 0 and other.seen > now() - 2000 then
      waiting = waiting + other.interactive + other.batch
      askers[#askers + 1] = {name = name, served = other.served, interactive = other.interactive, batch = other.batch, size = other.size}
    end
  end
end

-- A bucket holds one second's worth, and may go into debt so that a large call is not starved.
local function fill(level, per_minute, used)
  if per_minute == 0 then return 1 end
  return math.min(level - used + (now() - limit.filled) * per_minute / 60000, math.max(per_minute / 60, 1))
end
limit.requests = fill(limit.requests, report.requests_per_minute, report.requests - before.requests)
limit.tokens = fill(limit.tokens, report.tokens_per_minute, report.tokens - before.tokens)
limit.filled = now()

local successes, refusal, hints = report.successes - before.successes, report.refusal, {}
if successes > 0 and now() >= limit.cool then limit.strikes = 0 end
if refusal and refusal.struck >= limit.struck then
  -- The call began after the latest cooldown did, so this is news.
  local crowd = refusal.active + active - report.active
  if not limit.window and not configured then crowd = refusal.active * math.max(call('ZCARD', WORKERS), 1) end
  if crowd > 1 or limit.strikes == 0 or not limit.safe then
    limit.safe = math.max(math.floor(math.min(crowd, limit.window or crowd) * 0.85), 1)
  end
  local pause = refusal.wait > 0 and refusal.wait or math.min(250 * 2 ^ math.min(limit.strikes, 7), 30000)
  limit.struck, limit.strikes, limit.cool = math.max(now(), limit.struck + 1), limit.strikes + 1, now() + pause
  -- Looking for more room will cost another such pause, so the longer it is, the later that comes.
  limit.window, limit.grown, limit.patience, limit.step = 1, limit.cool, math.min(8 * pause, 30000), 1
  hints['*'] = true
elseif refusal and limit.window then
  limit.cool = math.max(limit.cool, now() + refusal.wait)
  limit.grown = math.max(limit.grown, limit.cool)
elseif limit.window and limit.window < limit.safe then
  local doubled = now() >= limit.grown + 1000 and limit.window or 0
  if successes + doubled > 0 then
    limit.window, limit.grown = math.min(limit.window + successes + doubled, limit.safe), math.max(now(), limit.cool)
  end
elseif limit.window and active + waiting > limit.window then
  if now() >= limit.grown + limit.patience then
    limit.window, limit.grown = limit.window + math.max(limit.step, math.floor(limit.window / 20)), now()
    limit.patience, limit.step = math.max(limit.patience / 2, 100), math.min(limit.step * 2, 1024)
  end
end
if limit.window and now() > limit.cool + 60000 and active + waiting <= limit.window then
  limit.window, limit.safe, limit.strikes = nil, nil, 0
end
if not configured and not limit.window then
  erase(key)
  return {'ok', report.interactive, report.batch, 0, limit.struck, 0}
end

-- Deals out the room in turns. What falls to another worker is left for it to come and take.
local room = math.min(report.concurrency > 0 and report.concurrency or math.huge, limit.window or math.huge) - active
local requests, tokens, turn = limit.requests, limit.tokens, limit.turn
local granted = {interactive = 0, batch = 0}
local function longest_unserved(class)
  local best
  for _, asker in ipairs(askers) do
    if asker[class] > 0 and (not best or asker.served < best.served or asker.served == best.served and asker.name < best.name) then best = asker end
  end
  return best
end
for _ = 1, now() < limit.cool and 0 or math.min(room, waiting, 256) do
  if requests < 1 or tokens <= 0 then break end
  turn = turn + 1
  -- Every eighth turn goes to batches first, so that interactive calls cannot starve them.
  local class = turn % 8 == 0 and 'batch' or 'interactive'
  if not longest_unserved(class) then class = class == 'batch' and 'interactive' or 'batch' end
  local asker = longest_unserved(class)
  asker[class], asker.served = asker[class] - 1, turn
  if report.requests_per_minute > 0 then requests = requests - 1 end
  if report.tokens_per_minute > 0 then tokens = tokens - asker.size end
  if asker.name == node then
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
for name in pairs(hints) do call(publish, FLEET, 'limit ' .. provider .. ' ' .. name) end

local wait = math.max(limit.cool - now(), 0)
if report.requests_per_minute > 0 then wait = math.max(wait, (1 - requests) * 60000 / report.requests_per_minute) end
if report.tokens_per_minute > 0 then wait = math.max(wait, (1 - tokens) * 60000 / report.tokens_per_minute) end
return {'ok', granted.interactive, granted.batch, math.ceil(wait), limit.struck, 1}
