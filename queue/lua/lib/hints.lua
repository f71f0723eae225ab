-- What a call tells other processes is collected here, and published at its end: see finish/publish.lua.

-- Appends a value to the list under a key of `lists`.
local function add_to(lists, key, value)
  local list = lists[key]
  if list then
    list[#list + 1] = value
  else
    lists[key] = {value}
  end
end

-- send_frame(to, kind, id, number, body)  has a frame sent to one process, unless the step fails.
-- wake_for(class)                         has a worker woken for the runs in a class of lanes.
-- wake_one_worker()                       has any worker woken, because it may now be able to claim a run.
-- collected_hints()                       returns the frames by process, the classes, and whether to wake one.
--
-- A wake-up stays if its step fails. The worker then finds nothing to claim, which is harmless.
local send_frame, wake_for, wake_one_worker, collected_hints
do
  local frames, classes, wake_one = {}, {}, false

  function send_frame(to, kind, id, number, body)
    add_to(frames, to, frame(kind, id, number, body))
    on_failure(table.remove, frames[to], #frames[to])
  end

  function wake_for(class)
    classes[class] = true
  end

  function wake_one_worker()
    wake_one = true
  end

  function collected_hints()
    return frames, classes, wake_one
  end
end

-- Puts a webhook in the outbox of each endpoint, with the record of its run or batch as it is now. The
-- queue's setting is the endpoints' names, separated by spaces. Package webhook reads the outbox.
local function notify(event, id, sequence, record)
  if setting == '' then return end
  local webhook = cjson.encode({event = event, id = id, sequence = sequence, time = now(), record = record})
  for endpoint in string.gmatch(setting, '%S+') do add_scored(OUTBOX .. endpoint, now(), webhook) end
end
