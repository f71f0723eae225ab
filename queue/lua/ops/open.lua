-- open(format, partitions) -> the stored format and partition count, which the first caller sets.
call('HSETNX', META, 'format', ARGV[at])
call('HSETNX', META, 'partitions', ARGV[at + 1])
call('SADD', TENANTS, 'default')
return {'ok', call('HGET', META, 'format'), call('HGET', META, 'partitions')}
