-- batches(tenant, before, count) -> the next batch IDs, newest first.
local from = ARGV[at + 1] == '' and '+' or '(' .. ARGV[at + 1]
return {'ok', call('ZREVRANGEBYLEX', BATCHES .. ARGV[at], from, '-', 'LIMIT', 0, ARGV[at + 2])}
