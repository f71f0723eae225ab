-- The arguments of a script call, as op.go lays them out in ARGV:
--   1     the node ID of the calling process
--   2     the command that publishes: PUBLISH, or SPUBLISH on Cluster
--   3     the setting: see Runner.SetSetting
--   4...  each operation, as its name, the number of its arguments, and those arguments
--   then  an empty string
--   then  each store.List that is not empty, as its length and its values
--
-- In place of a list, an operation gets a handle: the list's position in ARGV, or '' for an empty list.
local node, publish, setting = ARGV[1], ARGV[2], ARGV[3]

-- Returns the positions in ARGV of a list's first and last value. Going by those needs no table.
local function list_bounds(list)
  if list == '' then return 1, 0 end
  local position = tonumber(list)
  return position + 1, position + ARGV[position]
end

-- Returns a list's values in a new table.
local function list_values(list)
  local first, last = list_bounds(list)
  local values = {}
  for position = first, last do values[#values + 1] = ARGV[position] end
  return values
end
