package peers

import "context"

// Announcement is a kind of message to every process, the sender included. Its value is its topic,
// which has no spaces.
type Announcement[Message any] string

// Announce sends the message, and does not wait for anyone to get it.
func (topic Announcement[Message]) Announce(ctx context.Context, p *Peers, message Message) error {
	body, err := encode(message)
	if err != nil {
		return err
	}
	_, err = p.runner.Call(ctx, "announce", string(topic), body)
	return err
}

// Listen sets the function that gets these announcements in this process. It must not block.
func (topic Announcement[Message]) Listen(p *Peers, listen func(Message)) {
	p.listeners.Store(string(topic), func(body string) {
		// An announcement is only a hint, so one that cannot be read is dropped.
		if message, err := decode[Message](body); err == nil {
			listen(message)
		}
	})
}

func (p *Peers) receiveAnnouncement(topic, body string) {
	if listen, ok := p.listeners.Load(topic); ok {
		listen.(func(string))(body)
	}
}
