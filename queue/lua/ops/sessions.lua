-- Replies: a session's record as JSON, its number of runs, the first of them that has not ended or ''.
-- Refusal: missing.
function operations.read_session(tenant, session_id)
  local name = tenant .. ':' .. session_id
  local session = load_session(name)
  if not session then return {'missing'} end
  return {'ok', cjson.encode(session), call('LLEN', SESSION_RUNS .. name), first_in_line(name, false) or ''}
end

-- Reads the exchanges of up to `count` of a session's runs, beginning with the run `from`, or with the first
-- if that is ''. `direction` is 1 to go forwards, and -1 to go backwards.
-- Replies: whether there may be more; a list of {run ID, its exchange, whether Redis lacks the run}. The
-- exchange is '' for a run that has added nothing, has not ended or is not in Redis.
-- Refusals: missing, not_in_session.
function operations.read_exchanges(tenant, session_id, from, direction, count)
  direction, count = tonumber(direction), tonumber(count)
  local runs = SESSION_RUNS .. tenant .. ':' .. session_id
  local first = from == '' and call('EXISTS', runs) == 1 and 0 or call('LPOS', runs, from, 'RANK', direction)
  if not first then return {call('EXISTS', runs) == 1 and 'not_in_session' or 'missing'} end
  local last = math.max(first + direction * (count - 1), 0)
  local ids = call('LRANGE', runs, math.min(first, last), math.max(first, last))
  local exchanges = {}
  for i = 1, #ids do
    local id = ids[direction > 0 and i or #ids + 1 - i]
    local exchange = call('HGET', DATA .. id, EXCHANGE_FIELD) or ''
    exchanges[i] = {id, exchange, exchange == '' and 1 - call('EXISTS', RUN .. id) or 0}
    -- A page begins with the run that the one before ended with, so it needs two runs to get any further.
    local is_full = not room_after(#exchange) and i > 1
    if is_full or i == count then return {'ok', 1, exchanges} end
  end
  return {'ok', 0, exchanges}
end
