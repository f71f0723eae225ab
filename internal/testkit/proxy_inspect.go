package testkit

import "sync"

// Traffic is a request on one connection of a [FaultProxy], and its reply, each as far as it has come. Its last
// chunk has not been forwarded yet.
type Traffic struct {
	Request []byte
	Reply   []byte // empty while the request is on its way
}

// Inspector sees each chunk before it is forwarded. It may block, which holds the chunk and what follows it in that
// direction. If it returns false, the chunk is lost and the connection is cut. It is called concurrently.
type Inspector func(Traffic) (pass bool)

// Inspect sets the proxy's inspector, or with nil removes it. A call that is blocked stays blocked.
func (p *FaultProxy) Inspect(inspector Inspector) {
	if inspector == nil {
		p.inspector.Store(nil)
		return
	}
	p.inspector.Store(&inspector)
}

// conversation collects a link's traffic while there is an inspector.
type conversation struct {
	mu      sync.Mutex
	traffic Traffic
}

func (c *conversation) addRequest(chunk []byte) Traffic {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.traffic.Reply) > 0 {
		c.traffic = Traffic{}
	}
	c.traffic.Request = append(c.traffic.Request, chunk...)
	return c.traffic
}

func (c *conversation) addReply(chunk []byte) Traffic {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.traffic.Reply = append(c.traffic.Reply, chunk...)
	return c.traffic
}

// passes shows a chunk to the inspector, if there is one. add is a method of the link's conversation.
func (p *FaultProxy) passes(add func([]byte) Traffic, chunk []byte) bool {
	inspector := p.inspector.Load()
	return inspector == nil || (*inspector)(add(chunk))
}
