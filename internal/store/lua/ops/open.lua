-- Writes the store's format and its number of partitions, unless another process already has.
-- Replies: the stored format, the stored number of partitions.
function operations.open(format, partitions)
  call('HSETNX', META, 'format', format)
  call('HSETNX', META, 'partitions', partitions)
  return {'ok', call('HGET', META, 'format'), call('HGET', META, 'partitions')}
end
