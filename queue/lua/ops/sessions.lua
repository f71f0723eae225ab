-- sessions(owner, after, count) -> the next session IDs in order. The owner is a tenant, or
-- "<tenant>:<user>".
return {'ok', call('ZRANGEBYLEX', SESSIONS .. ARGV[at], '(' .. ARGV[at + 1], '+', 'LIMIT', 0, ARGV[at + 2])}
