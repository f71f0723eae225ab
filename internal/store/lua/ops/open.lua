-- Writes the store's format and its number of partitions, unless another process already has. A store of an older
-- format needs no conversion, but processes that know only that format would misread what is written from now on.
-- So the format is raised only while none of them is connected, and none of them starts afterwards.
-- Replies: the stored format, the stored number of partitions.
function operations.open(format, partitions)
  local stored = tonumber(call('HGET', META, 'format') or 0)
  if stored == 0 or stored < tonumber(format) and call(publish, FLEET, '') == 0 then
    call('HSET', META, 'format', format)
  end
  if stored == 0 then call('HSET', META, 'outboxes_found', '1') end -- HOOKED will list them all
  call('HSETNX', META, 'partitions', partitions)
  return {'ok', call('HGET', META, 'format'), call('HGET', META, 'partitions')}
end
