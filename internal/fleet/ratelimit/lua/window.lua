-- A provider's real limits are unknown, so they are learned from its refusals (HTTP 429), model by model.
--
-- A refusal starts a cooldown, during which no call to the model starts. After that, a window bounds
-- the calls in flight. It starts at 1 and grows quickly up to a number that is thought to be safe, which
-- is a little below the number that was refused. Beyond that it grows slowly, and only while calls wait.
-- A minute after the cooldown, a window that is in no call's way is removed.
--
-- A model's state, under the names that are stored:
--   cool       when the latest cooldown ends
--   message    the provider's words for the latest refusal
--   window     how many calls may be in flight; nil if the model is not slowed down
--   safe       how many are thought to be safe
--   grown      when the window last grew, or when the cooldown ends if that is later
--   patience   how many milliseconds after that the window may next grow beyond `safe`
--   step       by how much it then grows, at least
--   seen       when the latest demand on the model came
-- Two more fields have stored names that do not say what they are:
local COOLDOWN_BEGAN = 'struck'      -- when the latest cooldown began, which also tells one cooldown from another
local COOLDOWNS_IN_A_ROW = 'strikes' -- how many cooldowns there have been with no success between them

local SAFE_SHARE = 0.85

-- In milliseconds. Without a Retry-After, each cooldown is twice as long as the one before.
local FIRST_COOLDOWN, LONGEST_COOLDOWN = 250, 30000
local LEAST_PATIENCE, MOST_PATIENCE = 100, 30000

local LARGEST_STEP = 1024

local function load_model(record, name)
  return record.models[name] or {[COOLDOWN_BEGAN] = 0, [COOLDOWNS_IN_A_ROW] = 0, cool = 0}
end

-- Keeps a model's state for as long as it has a window, and forgets the models that are no longer called.
local function save_model(record, name, model)
  model.seen = now()
  record.models[name] = model.window and model or nil
  for other_name, other in pairs(record.models) do
    if now() > math.max(other.cool, other.seen) + FORGET_AFTER then record.models[other_name] = nil end
  end
end

-- `refused_at` is how many of the fleet's calls were in flight when the provider refused one.
local function begin_cooldown(model, refusal, refused_at)
  -- If a lone call is refused again, the provider is still refusing everything, which says nothing of what is safe.
  if refused_at > 1 or model[COOLDOWNS_IN_A_ROW] == 0 or not model.safe then
    model.safe = math.max(math.floor(math.min(refused_at, model.window or refused_at) * SAFE_SHARE), 1)
  end
  local length = refusal.wait
  if length <= 0 then
    length = math.min(FIRST_COOLDOWN * 2 ^ math.min(model[COOLDOWNS_IN_A_ROW], 7), LONGEST_COOLDOWN)
  end
  model[COOLDOWN_BEGAN] = math.max(now(), model[COOLDOWN_BEGAN] + 1)
  model[COOLDOWNS_IN_A_ROW] = model[COOLDOWNS_IN_A_ROW] + 1
  model.cool = now() + length
  model.window = 1
  model.grown = model.cool
  -- Trying more than what is safe may cost another such cooldown. So the longer this one is, the later that is tried.
  model.patience = math.min(8 * length, MOST_PATIENCE)
  model.step = 1
end

-- This is for the refusal of a call that began before the cooldown did. It may only make the cooldown longer.
local function extend_cooldown(model, refusal)
  model.cool = math.max(model.cool, now() + refusal.wait)
  model.grown = math.max(model.grown, model.cool)
end

-- Each success adds one. Calls can take minutes, so the window also doubles after a second without growth.
local function grow_to_safe(model, successes)
  local growth = successes
  if now() >= model.grown + 1000 then growth = growth + model.window end
  if growth <= 0 then return end
  model.window = math.min(model.window + growth, model.safe)
  model.grown = math.max(now(), model.cool)
end

-- While the provider refuses nothing, each growth is larger than the one before and comes sooner.
local function grow_beyond_safe(model)
  if now() < model.grown + model.patience then return end
  model.window = model.window + math.max(model.step, math.floor(model.window / 20))
  model.grown = now()
  model.patience = math.max(model.patience / 2, LEAST_PATIENCE)
  model.step = math.min(model.step * 2, LARGEST_STEP)
end

local function has_configured_limits(demand)
  return demand.concurrency + demand.requests_per_minute + demand.tokens_per_minute > 0
end

-- Estimates how many of the fleet's calls to a model were in flight when a gate's call was refused.
local function fleet_calls_at_refusal(model, demand, active)
  if model.window or has_configured_limits(demand) then return demand.refusal.active + active - demand.active end
  -- The other gates are open and report nothing, so each worker is taken to be as busy as this one.
  return demand.refusal.active * math.max(call('ZCARD', WORKERS), 1)
end

-- Updates a model's state with the successes and the refusal that a demand reports. It returns whether
-- a cooldown has begun.
local function adjust_window(model, demand, successes, calls)
  local refusal, active = demand.refusal, calls.active_to[demand.model]
  local wanted = active + calls.waiting_for[demand.model]
  if successes > 0 and now() >= model.cool then model[COOLDOWNS_IN_A_ROW] = 0 end
  if refusal then model.message = refusal.message end

  if refusal and refusal.known_cooldown >= model[COOLDOWN_BEGAN] then
    begin_cooldown(model, refusal, fleet_calls_at_refusal(model, demand, active))
    return true
  end
  if not model.window then return false end

  if refusal then
    extend_cooldown(model, refusal)
  elseif model.window < model.safe then
    grow_to_safe(model, successes)
  elseif wanted > model.window then
    grow_beyond_safe(model)
  end
  if now() > model.cool + FORGET_AFTER and wanted <= model.window then
    model.window = nil
    model.safe = nil
    model[COOLDOWNS_IN_A_ROW] = 0
  end
  return false
end

local function window_has_room(model, active)
  return not model or now() >= model.cool and active < model.window
end
