-- pulse() writes something, so that a WAIT after it covers all that this call has read.
call('HINCRBY', META, 'pulse', 1)
return {'ok'}
