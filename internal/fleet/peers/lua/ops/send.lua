-- Sends a message to every process.
function operations.announce(topic, body)
  call(publish, FLEET, topic .. ' ' .. body)
  return {'ok'}
end

-- Sends one process a frame that has the sender's ID.
-- Replies: whether that process is subscribed.
function operations.send_frame(receiver, kind, number, body)
  return {'ok', call(publish, NODE .. receiver, frame(kind, node, number, body))}
end
