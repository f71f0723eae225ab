-- tenants() -> every tenant that has had a run.
local tenants = call('SMEMBERS', TENANTS)
if call('SISMEMBER', TENANTS, 'default') == 0 then tenants[#tenants + 1] = 'default' end
return {'ok', tenants}
