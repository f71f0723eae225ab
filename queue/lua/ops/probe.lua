-- probe(name, pause) -> 0 if the caller may try something that is down, or else the milliseconds until
-- anyone may. Whoever gets 0 keeps all others from trying for `pause` milliseconds.
call('ZREMRANGEBYSCORE', PROBES, '-inf', now())
local due = call('ZSCORE', PROBES, ARGV[at])
if due then return {'ok', tonumber(due) - now()} end
call('ZADD', PROBES, now() + tonumber(ARGV[at + 1]), ARGV[at])
return {'ok', 0}
