local function add_lane(backlog, lane)
  local oldest = (try('XRANGE', lane, '-', '+', 'COUNT', '1') or {})[1]
  if not oldest then return end
  local queued_at = tonumber(string.match(oldest[1], '^%d+')) -- a stream entry's ID starts with its time
  backlog.runs = backlog.runs + call('XLEN', lane)
  backlog.wait = math.max(backlog.wait, now() - queued_at)
end

-- Measures the lanes, and writes nothing.
-- Replies: how many interactive runs are in them, and the milliseconds for which the oldest has been there;
-- then the same two for items.
function operations.measure_backlog()
  local classes = {'batch', 'interactive', SUSPECT, ALONE}
  for _, worker in ipairs(call('SMEMBERS', ACCEPTING)) do
    classes[#classes + 1] = 'to-' .. worker
    classes[#classes + 1] = 'items-' .. worker
  end
  local interactive, items = {runs = 0, wait = 0}, {runs = 0, wait = 0}
  for _, class in ipairs(classes) do
    for _, tenant in ipairs(call('ZRANGE', READY .. class, '0', '-1')) do
      add_lane(is_class_of_items(class) and items or interactive, lane_key(class, tenant))
    end
  end
  return {'ok', interactive.runs, interactive.wait, items.runs, items.wait}
end
