-- announce(message) tells every process that is listening.
call(publish, FLEET, ARGV[at])
return {'ok'}
