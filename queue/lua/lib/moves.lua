-- What Redis must remember so that it and a history agree: see part.go.
--
-- A subject is something that a caller can look up in history: a run, a session, a batch, an end user or a
-- request ID. These fields of META go with the keys MOVED, RECENTLY_MOVED and DELETED:
--   history        the ID of the history that the store belongs to, if any
--   version        the latest version that was given to a copy or to an entry of RECENTLY_MOVED
--   forgotten      RECENTLY_MOVED has no entry up to this version any more
--   newest_moved   the highest ID of a run that has moved
--   deleted        how many deletions there have been, which tells when the append-only file needs rewriting

local function subject(kind, tenant, name)
  return kind .. '\n' .. tenant .. '\n' .. name
end

-- Returns a digest of a subject, and the two bits of MOVED that stand for it.
local function digest_subject(name)
  local digest = string.sub(redis.sha1hex(name), 1, 20)
  local first, second = tonumber(string.sub(digest, 1, 6), 16), tonumber(string.sub(digest, 7, 12), 16)
  return digest, first % MOVED_BITS, second % MOVED_BITS
end

-- For a subject that Redis does not have, returns whether the caller must look in history before it goes on.
-- `asked` is the version that was current before the caller last looked, or '' if it has not looked.
local function must_ask_history(name, asked)
  local digest, first_bit, second_bit = digest_subject(name)
  if asked == '' then return call('GETBIT', MOVED, first_bit) == 1 and call('GETBIT', MOVED, second_bit) == 1 end
  local changed = tonumber(call('ZSCORE', RECENTLY_MOVED, digest) or call('HGET', META, 'forgotten') or 0)
  return changed > tonumber(asked) or call('ZSCORE', DELETED, name) ~= false
end

-- Notes that history must delete a subject, and every copy of it that has been made so far. It cannot be undone.
local function note_deletion(name)
  call('HINCRBY', META, 'deleted', '1')
  local state = call('HMGET', META, 'history', 'version')
  if state[1] then call('ZADD', DELETED, state[2] or '0', name) end
end
