-- sign_in_swap(name, old, next) -> 1 if the record was `old` and is now `next`, else 0. '' stands for none.
-- No two sealed records are alike, so one that is `next` already shows a resend after a lost reply.
local stored, sealed = call('HGET', SIGN_INS, ARGV[at]) or '', ARGV[at + 2]
if stored ~= ARGV[at + 1] and (stored ~= sealed or sealed == '') then return {'ok', 0} end
if sealed == '' then
  call('HDEL', SIGN_INS, ARGV[at])
else
  call('HSET', SIGN_INS, ARGV[at], sealed)
end
return {'ok', 1}
