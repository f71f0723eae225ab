-- tenants() -> every tenant that has had a run.
return {'ok', call('SMEMBERS', TENANTS)}
