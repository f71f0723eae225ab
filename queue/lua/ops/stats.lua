-- stats() -> for interactive runs, then for batch items: how many are in the lanes, and for how
-- many milliseconds the first of them has been there. It writes nothing.
local classes = {'batch', 'interactive', 'suspect', 'alone'}
for _, worker in ipairs(call('SMEMBERS', ACCEPTING)) do
  classes[#classes + 1] = 'to-' .. worker
  classes[#classes + 1] = 'items-' .. worker
end

local reply = {'ok', 0, 0, 0, 0}
for _, class in ipairs(classes) do
  local depth = holds_items(class) and 4 or 2
  for _, tenant in ipairs(call('ZRANGE', READY .. class, 0, -1)) do
    local lane = LANE .. class .. ':' .. tenant
    local first = (try('XRANGE', lane, '-', '+', 'COUNT', 1) or {})[1]
    if first then
      reply[depth] = reply[depth] + call('XLEN', lane)
      reply[depth + 1] = math.max(reply[depth + 1], now() - tonumber(string.match(first[1], '^%d+')))
    end
  end
end
return reply
