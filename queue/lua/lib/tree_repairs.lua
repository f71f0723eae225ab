-- What keeps a tree whole when one of its records is lost: see ops/sweep.lua.

-- Gives a record that replaces a lost one its place in its tree. Without that, a child would become a root, and an
-- item of its batch.
function trees.restore_place(id, run)
  run.parent, run.root, run.call = string.match(try('HGET', trees.PARENTS, id) or '', '^(%S+) (%S+) (.*)')
  local descendants = run.parent and 0 or call('ZCARD', trees.index_below(run.tenant, id))
  run.tree_size = descendants > 0 and descendants or nil
  local root = run.root and peek_record(RUN .. run.root, is_run)
  if root then run.root_session, run.labels = root.session, root.labels end
end

-- Returns whether a run without a record is one that a sweep, or its batch, will find and replace.
function trees.is_repairable(id, tenant)
  for _, state in ipairs({'running', 'waiting', DELEGATING, 'queued', UNSTARTED}) do
    if call('ZSCORE', state_index(tenant, state), id) then return true end
  end
  return false
end

-- Returns the refusal for a run that was not found. If it is a child whose record is lost, its ancestors would
-- wait for the next routine sweep, so that is reported.
function trees.refuse_missing(id)
  if try('HEXISTS', trees.PARENTS, id) == 1 then expect_run(id) end
  return {'missing'}
end

-- Returns whether Redis has any of a root's descendants. One whose record is lost can never move, so it does not count.
function trees.has_descendants(id, run)
  for _, descendant in ipairs(call('ZRANGE', trees.index_below(run.tenant, id), '0', '-1')) do
    if peek_record(RUN .. descendant, is_run) or trees.is_repairable(descendant, run.tenant) then return true end
  end
  return false
end
