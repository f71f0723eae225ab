-- sign_in(name) -> the sealed record of an MCP server's sign-in, or ''.
return {'ok', call('HGET', SIGN_INS, ARGV[at]) or ''}
