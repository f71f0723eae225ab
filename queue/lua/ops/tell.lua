-- tell(node, kind, number, body) -> whether that process is listening. It passes it a frame that
-- names the caller where others name a run.
local body = ARGV[at + 3]
return {'ok', call(publish, NODE .. ARGV[at], table.concat({ARGV[at + 1], node, ARGV[at + 2], #body}, ' ') .. '\n' .. body)}
