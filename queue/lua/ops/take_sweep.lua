-- take_sweep(pause) -> whether the caller is the first to sweep in so many milliseconds.
return {'ok', call('SET', P .. 'swept', node, 'NX', 'PX', ARGV[at]) and 1 or 0}
