-- What readers are told of a run besides its log. Nothing here changes a record.
local views = {}

-- A worker is dead if its last heartbeat is older than `lease`, or older than SILENCE with its subscription gone.
function views.is_dead(worker, last_heartbeat, lease)
  local age = now() - tonumber(last_heartbeat)
  return age >= SILENCE and (age > tonumber(lease) or call(publish, NODE .. worker, '') == 0)
end

-- Only a living worker takes a dead one's runs back, and there may be none. Until then they are shown as queued.
function views.state(run, lease)
  if run.state ~= 'running' or not run.owner or run.owner == node then return run.state end
  return views.is_dead(run.owner, call('ZSCORE', WORKERS, run.owner) or 0, lease) and 'queued' or 'running'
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
  if not run.asks and not deadline and blocker == '' then return '' end
  return {blocker, run.asks and 1 or 0, tonumber(deadline or 0)}
end
