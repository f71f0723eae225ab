-- Publishes what lib/hints.lua has collected.
do
  local frames, classes, wake_one = collected_hints()
  for receiver, list in pairs(frames) do try(publish, NODE .. receiver, table.concat(list)) end

  -- Where one worker will do, only one is woken. Otherwise each run would cost a claim from every worker.
  -- That one has another woken if it leaves runs behind, and wakes all if it has no room: see wakeup.go.
  local function wake(worker)
    local is_subscribed = worker and try(publish, NODE .. worker, frame(WORK_FRAME, '-', '0', '')) ~= 0
    if not is_subscribed then try(publish, FLEET, WORK_TOPIC) end
  end

  local wake_all = false
  for class in pairs(classes) do
    if try('EXISTS', READY .. class) == 1 then -- otherwise a claim in this call has taken them all
      local needed_worker = string.match(class, '%-(.+)')
      if needed_worker then
        wake(needed_worker)
      elseif class == 'interactive' then
        wake_one = true
      else
        wake_all = true -- items come many at a time, and few workers may have a place for a suspect run
      end
    end
  end
  if wake_all then
    try(publish, FLEET, WORK_TOPIC)
  elseif wake_one then
    wake(try('SRANDMEMBER', ACCEPTING))
  end
end
