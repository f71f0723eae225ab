-- signals(id) -> all signals of one of the caller's runs, as keys and values.
call('SREM', SIGNALLED .. node, ARGV[at])
return {'ok', call('HGETALL', SIGNALS .. ARGV[at])}
