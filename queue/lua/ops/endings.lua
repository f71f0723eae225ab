-- Gives up a run of the calling worker's whose commit could not be encoded or raised an error: see count_fault.
function operations.fault(id, claim, cause, last_entry)
  local run = load_run(id)
  if run and run.owner == node and run.claim == tonumber(claim) then count_fault(id, run, cause, last_entry) end
  return {'ok'}
end

-- Ends a run that no worker has, if its log holds `after` entries. A frontend cancels a run with this, so
-- that cancelling needs no worker. `ending` is a change, as JSON: see change.go.
-- Refusal: lost.
function operations.end_unclaimed(id, after, ending, entries, data)
  after = tonumber(after)
  local run = load_run(id)
  if not run or run.owner or ENDED[run.state] then return {'lost'} end
  local length_before, sequence = append(id, run, after, entries, data)
  if length_before ~= after then return {'lost'} end
  run.claim = run.claim + 1
  end_run(id, run, sequence, cjson.decode(ending))
  return {'ok'}
end
