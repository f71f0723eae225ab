-- What readers are told of a run besides its log. Nothing here changes a record.
local views = {}

-- A worker is dead if its last heartbeat is older than `lease`, or older than SILENCE with its subscription gone.
function views.is_dead(worker, last_heartbeat, lease)
  local age = now() - tonumber(last_heartbeat)
  return age >= SILENCE and (age > tonumber(lease) or call(publish, NODE .. worker, '') == 0)
end

-- Returns whether the worker with the latest heartbeat is alive.
function views.has_live_worker(lease)
  local latest = call('ZREVRANGE', WORKERS, '0', '0', 'WITHSCORES')
  return #latest > 0 and not views.is_dead(latest[1], latest[2], lease)
end

-- Only a living worker takes a dead one's runs back, and there may be none. Until then they are shown as queued.
-- So is a parent that has left its worker, while there is no worker for its children.
function views.state(run, lease)
  if run.state ~= 'running' and run.state ~= DELEGATING or run.owner == node then return run.state end
  if run.owner then
    return views.is_dead(run.owner, call('ZSCORE', WORKERS, run.owner) or 0, lease) and 'queued' or run.state
  end
  return run.state == DELEGATING and not views.has_live_worker(lease) and 'queued' or run.state
end

-- Returns the run that a queued one is behind in its session, or ''.
function views.blocker(id, run)
  local is_in_line = run.state == 'queued' and run.session and not run.start
  local first = is_in_line and try('LINDEX', SESSION_LINE .. session_name(run), '0')
  return first ~= id and first or ''
end

-- Returns what decodeSituation in situation.go reads, or '' if there is nothing to say.
function views.situation(id, run)
  local may_ask = run.asks or run.state == 'waiting'
  local deadline = may_ask and run.batch and call('ZSCORE', TIMERS, 'deadline ' .. run.batch)
  local blocker = views.blocker(id, run)
  if not may_ask and blocker == '' then return '' end
  local in_place = waits_in_place(run.state, run.owner)
  return {blocker, run.asks and 1 or 0, tonumber(deadline or 0), run.has_claims and 1 or 0, in_place and 1 or 0}
end
