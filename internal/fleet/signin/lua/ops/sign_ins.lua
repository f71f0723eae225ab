local SIGN_INS = PREFIX .. 'sign_ins' -- hash: a sign-in's name -> its encrypted record

-- Replies: the record, or '' if there is none.
function operations.read_sign_in(name)
  return {'ok', call('HGET', SIGN_INS, name) or ''}
end

-- Replaces the record `old` with `new`. For either, '' stands for none.
-- Replies: whether the record was `old`, and so is now `new`.
function operations.swap_sign_in(name, old, new)
  local stored = call('HGET', SIGN_INS, name) or ''
  -- No two encrypted records are alike. So if `new` is there already, this is a resend after a lost reply.
  local is_resend = new ~= '' and stored == new
  if stored ~= old and not is_resend then return {'ok', 0} end
  if new == '' then
    call('HDEL', SIGN_INS, name)
  else
    call('HSET', SIGN_INS, name, new)
  end
  return {'ok', 1}
end
