-- workers() -> the nodes that hold a lease.
return {'ok', call('ZRANGE', WORKERS, 0, -1)}
