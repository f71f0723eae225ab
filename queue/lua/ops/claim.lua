-- claim(room, caps, (class, most)…) -> whether runs are left waiting, then for each run claimed:
-- {ID, claim, class, is an item, crashes, orphaned, log length, first entry if it fits, signals,
-- its session's guards}.
-- It takes up to `room` runs from the classes in order, and within a class from the tenants in
-- turn. Items already taken count against the `most` of a later class of items.
-- caps is a JSON object, or empty: tenant -> the most it may have running here, and
-- '' -> the fraction of that which items may fill. They always leave one seat, if there are two.
local room, caps = tonumber(ARGV[at]), ARGV[at + 1] ~= '' and cjson.decode(ARGV[at + 1])
local reply, items = {'ok', 0}, 0

local function claim(id, class, capped)
  local run = load(RUN .. id)
  if not run or run.state ~= 'queued' then return false end -- cancelled while it waited
  local batch = run.batch and load(BATCH .. run.batch)
  if paused(run) or batch and run.claim == 0 and (batch.running or 0) >= paced(batch) then
    hold(id, run)
    return false
  end
  local signals = run.signals and call('HGETALL', SIGNALS .. id) or {}
  if batch and batch.state == 'cancelling' then
    signals = {'cancel', 'batch'}
  end
  local length = first_entries[id] and 1 or call('LLEN', LOG .. id)
  local first = first_entries[id] or room_after(0) and call('LINDEX', LOG .. id, 0) or ''
  run.claim, run.capped = run.claim + 1, capped
  reply[#reply + 1] = {id, run.claim, class, run.batch and 1 or 0, run.crashes or 0, run.orphaned and 1 or 0,
    length, room_after(#first) and first or '', signals, run.session and load(SESSION .. session_of(run)).guards or ''}
  if batch then items = items + 1 end
  if class == 'alone' then run.claimed, room = now(), 1 end -- and nothing else
  move(id, run, 'running', node)
  return true
end

for i = at + 2, last, 2 do
  local class = ARGV[i]
  local most = math.min(tonumber(ARGV[i + 1]) - (holds_items(class) and items or 0), room)
  local tenants = call('ZRANGE', READY .. class, 0, -1)
  for n, tenant in ipairs(tenants) do
    local share, cap = math.ceil(most / (#tenants - n + 1)), caps and caps[tenant]
    if cap then
      refile()
      share = math.min(share, cap - call('ZCARD', INDEX .. tenant .. ':state:running'))
      if holds_items(class) and share > 0 then
        local seats = math.max(math.min(math.floor(cap * caps[''] + 0.5), cap - 1), 1)
        share = math.min(share, seats - count_items(tenant, 'running'))
      end
    end
    if share > 0 then
      for _, id in ipairs(take(class, tenant, share)) do
        if claim(id, class, cap and true or nil) then
          most, room = most - 1, room - 1
        else
          reply[2] = 2 -- the lane moved although nothing came of it
        end
      end
    end
  end
  if reply[2] == 0 and #tenants > 0 then reply[2] = call('EXISTS', READY .. class) end
end
-- Whoever owns a run must be among the workers, or no one would notice its death.
if #reply > 2 then
  call('ZADD', WORKERS, now(), node)
  wake_one = wake_one or reply[2] ~= 0
end
return reply
