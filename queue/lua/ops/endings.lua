-- Gives up a run of the calling worker's whose commit could not be encoded or raised an error: see count_fault.
-- `charges` go with `last_entry`.
function operations.fault(id, claim, cause, last_entry, charges)
  local run = load_run(id)
  if not run or run.owner ~= node or run.claim ~= tonumber(claim) then return {'ok'} end
  count_fault(id, run, cause, last_entry)
  if ENDED[run.state] then ledger.charge(charges) end
  return {'ok'}
end

-- Ends a run that no living worker has, if its log holds `after` entries. A frontend cancels a run with this, so
-- that cancelling needs no worker. `ending` is a change, as JSON: see change.go.
-- Refusal: lost.
function operations.end_unclaimed(id, after, lease, ending, charges, entries, data)
  after = tonumber(after)
  local run = load_run(id)
  if not run or ENDED[run.state] or run.owner and views.state(run, lease) ~= 'queued' then return {'lost'} end
  local length_before, sequence = append(id, run, after, entries, data)
  if length_before ~= after then return {'lost'} end
  ledger.charge(charges)
  run.claim = run.claim + 1
  end_run(id, run, sequence, cjson.decode(ending))
  return {'ok'}
end
