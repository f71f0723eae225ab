-- Tells one worker's gate, or with no worker every gate of the model, to report now.
local function send_hint(provider, model, worker)
  call(publish, FLEET, HINT_TOPIC .. ' ' .. cjson.encode({ref = provider .. '/' .. model, worker = worker}))
end

local function grant_reply(grant, model)
  return {
    'ok', grant.interactive or 0, grant.batch or 0, grant.paced and 1 or 0, grant.wait or 0,
    model[COOLDOWN_BEGAN], grant.cooldown_left or 0, grant.message or '',
  }
end

-- Takes in one gate's demand, as JSON, and grants it its share of the provider's room.
-- Replies: the fields of a grant (see demand.go): interactive, batch, paced, wait, cooldown start,
-- cooldown left, message.
function operations.report_demand(provider, demand_json)
  local demand, record = cjson.decode(demand_json), load_record(provider)
  local gate_name = demand.model .. ' ' .. node
  local model = load_model(record, demand.model)
  local previous = record.gates[gate_name] or demand
  if previous.serial > demand.serial then return grant_reply({paced = true}, model) end -- a later one came first

  demand.node = node
  demand.seen = now()
  demand.served = previous.served or 0
  record.gates[gate_name] = demand
  forget_gates(record)
  local calls = count_calls(record)
  fill_buckets(record, demand, previous)
  local cooldown_began = adjust_window(model, demand, demand.successes - previous.successes, calls)
  demand.refusal = nil
  save_model(record, demand.model, model)

  if not has_configured_limits(demand) and not model.window then
    record.gates[gate_name] = nil
    if next(record.models) then save_record(provider, record) else delete_record(provider) end
    return grant_reply({interactive = demand.interactive, batch = demand.batch, paced = false}, model)
  end

  local shares = share_out(record, demand, calls, gate_name)
  take_share(record, demand, shares)
  save_record(provider, record)
  if cooldown_began then send_hint(provider, demand.model, nil) end
  for _, gate in pairs(shares.others) do send_hint(provider, gate.model, gate.node) end

  local cooldown_left = math.max(model.cool - now(), 0)
  local wait = math.max(cooldown_left,
    time_until_room(shares.requests, demand.requests_per_minute),
    time_until_room(shares.tokens, demand.tokens_per_minute))
  return grant_reply({
    interactive = shares.interactive, batch = shares.batch, paced = true, wait = math.ceil(wait),
    cooldown_left = cooldown_left, message = model.window and model.message,
  }, model)
end
