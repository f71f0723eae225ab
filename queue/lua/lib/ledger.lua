-- The ledger of usage: see ledger.go. Its keys start with USAGE, and go on with:
--   journal                  list: the charges of each recent commit, as JSON
--   sheet:<tenant>:<day>     hash: "<user>\n<agent>\n<model>" -> counts; and the fields
--                              began     a time and a serial number, which tell it from an earlier sheet of that day
--                              version   how often it has changed
--                              folds     how often rows have been folded into anonymous ones
--   sheets                   "<tenant>:<day>" of each sheet, in order
--   serial                   how many sheets have been begun
--   month:<tenant>:<month>   hash: 'total' and "=<user>" -> "<tokens> <cost>"; expires soon after the month
--   held                     "<hold>\n<ID>" of each run or batch that waits for a monthly budget, in order
--
-- A charge is a list: "<tenant>:<day>", a sheet's field, and then counts in the order of ledger.Counts. Counts
-- are stored as integers with spaces between them, because cjson would round them. Zeros at the end are left out.
--
-- ledger.charge(json)     has a commit's charges put in the journal, unless the step fails.
-- ledger.flush()          does that for the whole call, with one command.
-- ledger.settle()         adds the journal to the sheets and months. Code that reads those calls it first.
--                         It cannot be undone.
-- ledger.add(sum, text)   adds stored counts, which may be false, to a list of counts, and returns it as text.
local ledger = {}
do
  local charged = {}

  function ledger.charge(json)
    charged[#charged + 1] = json
    on_failure(table.remove, charged, #charged)
  end

  function ledger.flush()
    local SETTLE_EVERY = 256 -- commits; few enough that settling them holds Redis up for only a moment
    if #charged == 0 then return end
    local length = in_slices(call, 'RPUSH', USAGE .. 'journal', charged, 1, #charged)
    if length % SETTLE_EVERY < #charged then ledger.settle() end
  end

  function ledger.add(sum, text)
    local position = 0
    for count in string.gmatch(text or '', '%d+') do
      position = position + 1
      sum[position] = (sum[position] or 0) + tonumber(count)
    end
    return string.format(string.rep(' %.0f', #sum):sub(2), unpack(sum))
  end

  function ledger.settle()
    local journal = call('LRANGE', USAGE .. 'journal', '0', '-1')
    if #journal == 0 then return end

    -- Returns the table under a key of `tables`, which it makes if there is none.
    local function table_at(tables, key)
      local found = tables[key] or {}
      tables[key] = found
      return found
    end

    local sheets = {} -- name -> field -> counts
    local function add_charges(json)
      for _, charge in ipairs(cjson.decode(json)) do
        local sum = table_at(table_at(sheets, charge[1]), charge[2])
        for i = 3, #charge do sum[i - 2] = (sum[i - 2] or 0) + charge[i] end
      end
    end
    for _, json in ipairs(journal) do
      if not pcall(add_charges, json) then report(USAGE .. 'journal has a damaged entry') end
    end

    local months = {} -- name -> field -> {tokens, cost}
    local function add_spending(sum, counts)
      sum[1] = (sum[1] or 0) + (counts[INPUT_COUNT] or 0) + (counts[OUTPUT_COUNT] or 0)
      sum[2] = (sum[2] or 0) + (counts[COST_COUNT] or 0)
    end
    for name, rows in pairs(sheets) do
      local month = table_at(months, string.sub(name, 1, -#'-DD' - 1))
      for field, counts in pairs(rows) do
        local user = string.match(field, '^[^\n]*')
        add_spending(table_at(month, 'total'), counts)
        if user ~= '' then add_spending(table_at(month, '=' .. user), counts) end
      end
    end

    -- Everything is read before anything is written, so a failure leaves the journal as it was.
    local writes = {} -- key -> fields and values
    local function prepare(key, sums)
      local values = table_at(writes, key)
      for field, sum in pairs(sums) do
        values[#values + 1] = field
        values[#values + 1] = ledger.add(sum, call('HGET', key, field))
      end
    end
    for name, rows in pairs(sheets) do prepare(USAGE .. 'sheet:' .. name, rows) end
    for name, totals in pairs(months) do prepare(USAGE .. 'month:' .. name, totals) end

    call('DEL', USAGE .. 'journal')
    for key, values in pairs(writes) do in_slices(try, 'HSET', key, values, 1, #values) end
    for name in pairs(sheets) do
      if try('HINCRBY', USAGE .. 'sheet:' .. name, 'version', '1') == 1 then
        -- A restored backup uses a serial number again, and a millisecond can have two sheets.
        local began = string.format('%.0f-%.0f', now(), try('INCR', USAGE .. 'serial') or 0)
        try('HSET', USAGE .. 'sheet:' .. name, 'began', began)
        try('ZADD', USAGE .. 'sheets', '0', name)
      end
    end
    for name in pairs(months) do
      -- Months of average length end within two days of the real ones, so this is a few days after the end.
      local year, month = string.match(name, '(%d+)-(%d+)$')
      local days = ((tonumber(year) - 1970) * 12 + tonumber(month)) * 365.2425 / 12 + 5
      try('EXPIREAT', USAGE .. 'month:' .. name, string.format('%.0f', days * 86400))
    end
  end
end
