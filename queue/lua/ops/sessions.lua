-- sessions(tenant, after, count) -> the next session IDs in order.
return {'ok', call('ZRANGEBYLEX', SESSIONS .. ARGV[at], '(' .. ARGV[at + 1], '+', 'LIMIT', 0, ARGV[at + 2])}
