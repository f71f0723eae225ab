-- INDEX, OWNED, WAITING_IN_PLACE and PARENTS follow the runs' records. They are brought up to date for many runs
-- at once, with one command for each key, at the end of the call. Code that reads one of them calls
-- flush_indexes first, except for PARENTS, which is read only for what an earlier call has stored.

local ENDED = ENDED_STATES -- the set of states, made once for each call

local function state_index(tenant, state)
  return INDEX .. tenant .. ':state:' .. state
end

-- Returns the index of the runs that have `asks`.
local function asking_index(tenant)
  return INDEX .. tenant .. ':' .. ASKING_INDEX
end

-- Lists a run's children, and for a root all its descendants.
function trees.index_below(tenant, id)
  return INDEX .. tenant .. ':below:' .. id
end

-- Returns the indexes that list a run for all its life.
local function fixed_indexes(run)
  local base = INDEX .. run.tenant
  local keys = {base .. ':agent:' .. run.agent}
  local session = run.session or run.root_session
  if session then keys[2] = base .. ':session:' .. session end
  if run.parent then keys[#keys + 1] = trees.index_below(run.tenant, run.parent) end
  if run.root ~= run.parent then keys[#keys + 1] = trees.index_below(run.tenant, run.root) end
  if run.labels then
    for label in string.gmatch(run.labels, '[^\n]+') do keys[#keys + 1] = base .. ':label:' .. label end
  end
  return keys
end

-- Such a run goes on without a new claim, so it keeps its place under its tenant's cap. A child does not, because
-- its ancestors need a place to pass on what it waits for.
local function waits_in_place(state, owner)
  return state == 'waiting' and type(owner) == 'string'
end

-- note_indexed(id, run) is called before a run's state, owner or asks change.
-- flush_indexes() cannot be undone, so it makes the step so far final.
--
-- What is noted is what the indexes in Redis say, and that stays true if a step fails.
local note_indexed, flush_indexes
do
  local indexed = {} -- run ID -> {state, owner, whether it is in the asking index}, each false for none

  function note_indexed(id, run)
    if indexed[id] then return end
    indexed[id] = {run.state or false, run.owner or false, run.state ~= nil and run.asks ~= nil}
  end

  local function add_to_index(additions, key, id)
    local arguments = additions[key]
    if arguments then
      local size = #arguments
      arguments[size + 1], arguments[size + 2] = '0', id
    else
      additions[key] = {'0', id}
    end
  end

  local function send_all(command, arguments_by_key)
    for key, arguments in pairs(arguments_by_key) do in_slices(try, command, key, arguments, 1, #arguments) end
  end

  -- PARENTS serves only to repair a lost record: see tree_repairs.lua.
  local function note_place(places, id, run, old_state)
    if ENDED[run.state] then
      add_to(places.removals, trees.PARENTS, id)
    elseif not old_state then
      add_to(places.additions, trees.PARENTS, id)
      add_to(places.additions, trees.PARENTS, run.parent .. ' ' .. run.root .. ' ' .. run.call)
    end
  end

  function flush_indexes()
    begin_step()
    if not next(indexed) then return end
    local index_removals, index_additions, set_removals, set_additions = {}, {}, {}, {}
    local places = {removals = {}, additions = {}}
    for id, before in pairs(indexed) do
      local run, old_state, old_owner = cached_record(RUN .. id), before[1], before[2]
      if run then -- otherwise the step that changed it has been undone
        if run.state ~= old_state then
          add_to_index(index_additions, state_index(run.tenant, run.state), id)
          if run.parent then note_place(places, id, run, old_state) end
          if old_state then
            add_to(index_removals, state_index(run.tenant, old_state), id)
          else
            for _, key in ipairs(fixed_indexes(run)) do add_to_index(index_additions, key, id) end
          end
        end
        if (run.owner or false) ~= old_owner then
          if old_owner then add_to(set_removals, OWNED .. old_owner, id) end
          if run.owner then add_to(set_additions, OWNED .. run.owner, id) end
        end
        if run.asks and not before[3] then
          add_to_index(index_additions, asking_index(run.tenant), id)
        elseif before[3] and not run.asks then
          add_to(index_removals, asking_index(run.tenant), id)
        end
        local waits = waits_in_place(run.state, run.owner)
        if waits ~= waits_in_place(old_state, old_owner) and not run.parent and not (waits and run.children) then
          add_to(waits and set_additions or set_removals, WAITING_IN_PLACE .. run.tenant, id)
        end
      end
    end
    indexed = {}
    send_all('ZREM', index_removals)
    send_all('ZADD', index_additions)
    send_all('SREM', set_removals)
    send_all('SADD', set_additions)
    send_all('HDEL', places.removals)
    send_all('HSET', places.additions)
  end
end
