-- An operation that writes to a run's log takes two lists: `entries`, and `data`, which has fields and
-- values for the run's DATA. Go makes them in entry.go.

local function cut_log(id, length)
  if length > 0 then call('LTRIM', LOG .. id, '0', length - 1) else call('DEL', LOG .. id) end
end

-- Appends the entries at some positions of ARGV, and returns how many the log held before.
local function push_entries(id, first, last)
  local length = in_slices(call, 'RPUSH', LOG .. id, ARGV, first, last) - (last - first + 1)
  on_failure(cut_log, id, length)
  return length
end

local function write_data(id, data)
  local first, last = list_bounds(data)
  for field = first, last, 2 do add_field('HSET', DATA .. id, ARGV[field], ARGV[field + 1]) end
end

-- store_run(id, run, state, entries, data)
--   stores a new run.
-- only_entry(id)
--   returns the log's one entry if this call has just begun it with that, so that a claim need not read it back.
-- append(id, run, after, entries, data)
--   appends to a log if that holds `after` entries. It returns how many it held, and how many it is meant to hold now.
--
-- If a step fails, the entry that it remembered is of a run that has no record, and so is never claimed.
local store_run, only_entry, append
do
  local only_entries = {}

  function store_run(id, run, state, entries, data)
    local first, last = list_bounds(entries)
    if push_entries(id, first, last) == 0 and first == last then only_entries[id] = ARGV[first] end
    write_data(id, data)
    run.claim = 0
    set_state(id, run, state)
  end

  function only_entry(id)
    return only_entries[id]
  end

  -- The calling process gives the entries to its own watchers.
  local function send_to_watchers(id, run, after, first, last)
    for watcher in string.gmatch(run.watchers, '%S+') do
      if watcher ~= node then
        for position = first, last do
          send_frame(watcher, ENTRY_FRAME, id, after + position - first + 1, ARGV[position])
        end
      end
    end
  end

  function append(id, run, after, entries, data)
    if entries == '' then return call('LLEN', LOG .. id), after end
    local first, last = list_bounds(entries)
    -- Pushing first, and cutting back on a mismatch, saves a command in every commit that is in order.
    local length = push_entries(id, first, last)
    if length == after then
      only_entries[id] = nil
      if data ~= '' then write_data(id, data) end
      if run.watchers and run.watchers ~= node then send_to_watchers(id, run, after, first, last) end
    else
      cut_log(id, length)
    end
    return length, after + last - first + 1
  end
end

-- Adds bytes to the size of this call's replies, and returns whether there is room for more. Once there
-- is none, each operation returns the least that it can. A failed step's bytes stay counted, which at
-- worst makes a later page shorter.
local room_after
do
  local replied = 0

  function room_after(bytes)
    replied = replied + bytes
    return replied < 4 * 1024 * 1024
  end
end
