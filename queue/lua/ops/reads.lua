-- Only the latest 64 watchers are kept. An earlier one that is still there finds at its next recheck that it
-- lacks events, and reads again.
local function add_watcher(id, run)
  if ENDED[run.state] or string.find(run.watchers or '', node, 1, true) then return end
  run.watchers = run.watchers and string.sub(run.watchers .. ' ' .. node, -64 * (#node + 1)) or node
  save_run(id, run)
end

-- Returns entries from a sequence on. Their sizes are unknown beforehand, so it reads a few at a time. A watcher
-- keeps its page for as long as its client takes over it, so it gets a short one, and begins with fewer.
local function read_entries(id, after, length, for_watcher)
  local entries, bytes = {}, 0
  local count = for_watcher and 4 or 32
  while after + #entries < length and #entries < 1024 do
    local first = after + #entries
    local last = room_after(0) and first + count - 1 or first
    for _, entry in ipairs(call('LRANGE', LOG .. id, first, last)) do
      entries[#entries + 1] = entry
      bytes = bytes + #entry
      if not room_after(#entry) or for_watcher and bytes >= 128 * 1024 then return entries end
    end
    count = math.min(2 * count, 32)
  end
  return entries
end

-- Reads a page of a run's log. If `watch` is '1', later entries are published to the calling process.
-- Replies: the run's state, its log's length, its signals, the entries that follow the sequence `after`,
-- the run that continues it or '', what a root's descendants have spent as JSON or '', its situation.
-- Refusal: missing.
function operations.read_log(tenant, id, after, watch, lease)
  local run = if_visible_to(tenant, load_run(id))
  if not run then return trees.refuse_missing(id) end
  if watch == '1' then add_watcher(id, run) end
  local length = call('LLEN', LOG .. id)
  local entries = read_entries(id, tonumber(after), length, watch == '1')
  local tree_spent = run.tree_spent and cjson.encode(run.tree_spent) or ''
  local signals = run.signals and read_signals(id) or ''
  if watch == '1' then return {'ok', run.state, length, signals, entries} end -- a watcher needs no more
  local state, situation = views.state(run, lease), views.situation(id, run)
  return {'ok', state, length, signals, entries, run.retried_by or '', tree_spent, situation}
end

-- Replies: a list with the length of each run's log, which is 0 for one that is lost.
function operations.log_lengths(ids)
  local lengths = {}
  for i, id in ipairs(list_values(ids)) do lengths[i] = try('LLEN', LOG .. id) or 0 end
  return {'ok', lengths}
end

-- Replies: a list with {content, whether that is compressed} for each of those chunks of a run. Refusal: missing.
function operations.read_chunks(id, names)
  local chunks = {}
  for i, name in ipairs(list_values(names)) do
    local forms = call('HMGET', DATA .. id, name, name .. PACKED_SUFFIX)
    if not forms[1] and not forms[2] then return {'missing'} end
    chunks[i] = {forms[1] or forms[2], forms[1] and 0 or 1}
  end
  return {'ok', chunks}
end

-- Replies: a list for as many of the runs as fit. Each has {state, log length, first entry, last entry, situation},
-- or {} if the run or its log is gone.
function operations.summarize(ids, lease)
  local summaries = {}
  for i, id in ipairs(list_values(ids)) do
    local run = peek_record(RUN .. id, is_run)
    local length = run and try('LLEN', LOG .. id) or 0
    summaries[i] = {}
    if length > 0 then
      local first, last = call('LINDEX', LOG .. id, '0'), call('LINDEX', LOG .. id, '-1')
      summaries[i] = {views.state(run, lease), length, first, last, views.situation(id, run)}
      if not room_after(#first + #last) then break end
    end
  end
  return {'ok', summaries}
end
