-- scan(tenant, index, before, count, filter) -> where the scan stopped, or '' at the index's end,
-- then up to `count` IDs below `before`, newest first, of runs that match a JSON filter.
local filter, count = cjson.decode(ARGV[at + 4]), tonumber(ARGV[at + 3])
local key, from = INDEX .. ARGV[at] .. ':' .. ARGV[at + 1], ARGV[at + 2] == '' and '+' or '(' .. ARGV[at + 2]

local function matches(id)
  if next(filter) == nil then return true end
  local run = load(RUN .. id)
  if not run then return false end
  local state = run.state == 'held' and 'queued' or run.state
  if (filter.agent or run.agent) ~= run.agent or (filter.state or state) ~= state then return false end
  if filter.session and filter.session ~= run.session then return false end
  for label in string.gmatch(filter.labels or '', '[^\n]+') do
    if not string.find('\n' .. (run.labels or '') .. '\n', '\n' .. label .. '\n', 1, true) then return false end
  end
  return true
end

local reply, budget = {'ok', ''}, next(filter) == nil and count or 1000
local ids = call('ZREVRANGEBYLEX', key, from, '-', 'LIMIT', 0, budget + 1)
for i, id in ipairs(ids) do
  if i > budget or #reply - 2 == count then
    reply[2] = ids[i - 1]
    break
  end
  if matches(id) then reply[#reply + 1] = id end
end
return reply
