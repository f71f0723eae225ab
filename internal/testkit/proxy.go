package testkit

import (
	"bytes"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// FaultProxy forwards loopback TCP connections and breaks them on request.
type FaultProxy struct {
	// Addr is the host:port for clients to dial.
	Addr string

	t      testing.TB
	target string
	delay  atomic.Int64 // added in each direction, in nanoseconds
	wg     sync.WaitGroup

	frozen    atomic.Pointer[chan struct{}] // closed when the proxy thaws
	inspector atomic.Pointer[Inspector]

	// mu guards the fields below.
	mu       sync.Mutex
	listener net.Listener // nil while the proxy is stopped
	links    map[*link]struct{}
	refusing bool
	rules    []*dropRule
}

// link is one client's connection and its counterpart to the target.
type link struct {
	client, server net.Conn
	dropping       atomic.Pointer[dropRule] // set when a request has matched a rule, so that its reply is dropped
}

// dropRule drops the reply to the next request that contains marker, and then closes dropped.
type dropRule struct {
	marker  []byte
	dropped chan struct{}
}

// Proxy forwards to target, a host:port, until the test ends.
func Proxy(t testing.TB, target string) *FaultProxy {
	t.Helper()
	p := &FaultProxy{Addr: fmt.Sprint("127.0.0.1:", FreePort(t)), t: t, target: target, links: map[*link]struct{}{}}
	p.Start()
	t.Cleanup(func() {
		p.Stop()
		p.Thaw()
		p.wg.Wait()
	})
	return p
}

// Start listens again after Stop, on the same address.
func (p *FaultProxy) Start() {
	p.t.Helper()
	listener, err := net.Listen("tcp", p.Addr)
	require.NoError(p.t, err)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listener = listener
	p.wg.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.wg.Go(func() { p.serve(client) })
		}
	})
}

// Stop closes the port and every open connection, as if the target had died. A client's dial then fails, which it
// does not with Refuse, so the client knows that it has sent nothing.
func (p *FaultProxy) Stop() {
	p.mu.Lock()
	if p.listener != nil {
		_ = p.listener.Close()
		p.listener = nil
	}
	p.mu.Unlock()
	p.Cut()
}

// Cut closes every open connection. New ones are still served.
func (p *FaultProxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.close()
	}
}

// Refuse sets whether new connections are closed at once, before a byte is forwarded.
// Open connections go on; follow it with Cut for a full outage.
func (p *FaultProxy) Refuse(on bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refusing = on
}

// Delay adds d to every round trip, half in each direction. Zero removes it.
func (p *FaultProxy) Delay(d time.Duration) { p.delay.Store(int64(d / 2)) }

// Freeze holds back every byte until Thaw, as if the target hung. Connections stay open, and new ones are accepted.
func (p *FaultProxy) Freeze() {
	thawed := make(chan struct{})
	p.frozen.CompareAndSwap(nil, &thawed)
}

// Thaw ends a Freeze, and forwards what it held back.
func (p *FaultProxy) Thaw() {
	if thawed := p.frozen.Swap(nil); thawed != nil {
		close(*thawed)
	}
}

// DropReply lets the next request through, swallows its reply and cuts that connection.
// The channel closes when the target has replied, and so has acted on the request.
func (p *FaultProxy) DropReply() <-chan struct{} { return p.DropReplyTo("") }

// DropReplyTo is DropReply for the next request that contains marker.
func (p *FaultProxy) DropReplyTo(marker string) <-chan struct{} {
	t := &dropRule{marker: []byte(marker), dropped: make(chan struct{})}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rules = append(p.rules, t)
	return t.dropped
}

func (p *FaultProxy) serve(client net.Conn) {
	l := p.open(client)
	if l == nil {
		_ = client.Close()
		return
	}
	var tail []byte
	var seen conversation
	p.wg.Go(func() {
		p.forward(l, l.client, l.server, func(request []byte) bool {
			tail = p.matchRule(l, tail, request)
			return p.passes(seen.addRequest, request)
		})
	})
	p.forward(l, l.server, l.client, func(reply []byte) bool {
		t := l.dropping.Load()
		if t != nil {
			close(t.dropped)
		}
		return t == nil && p.passes(seen.addReply, reply)
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.links, l)
}

// open connects a client to the target, or returns nil. It dials with the mutex held, so that a connection which
// was accepted before a Refuse or a Stop cannot be missed by the Cut that follows.
func (p *FaultProxy) open(client net.Conn) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.refusing || p.listener == nil {
		return nil
	}
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		return nil
	}
	l := &link{client: client, server: server}
	p.links[l] = struct{}{}
	return l
}

// matchRule looks for the rules' markers in the bytes that a client has just sent, and gives the first rule that
// matches to the link. A marker may be split between two reads, so it returns the last bytes, which the next call
// gets as tail.
func (p *FaultProxy) matchRule(l *link, tail, request []byte) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.rules) == 0 || l.dropping.Load() != nil {
		return nil
	}
	seen := append(tail, request...)
	longest := 0
	for i, t := range p.rules {
		// Only a marker that ends in the new bytes counts: one that lies wholly in the tail is older than its rule.
		overlap := min(len(tail), max(0, len(t.marker)-1))
		if bytes.Contains(seen[len(tail)-overlap:], t.marker) {
			l.dropping.Store(t)
			p.rules = slices.Delete(p.rules, i, i+1)
			return nil
		}
		longest = max(longest, len(t.marker))
	}
	return seen[max(0, len(seen)-longest):]
}

// forward copies until either side ends or pass rejects a chunk, then closes the link.
// Chunks queue with their due time, so a delay adds latency without limiting throughput.
func (p *FaultProxy) forward(l *link, from, to net.Conn, pass func([]byte) bool) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	chunks := make(chan chunk, 256)
	defer close(chunks)
	p.wg.Go(func() {
		defer l.close()
		for c := range chunks {
			time.Sleep(time.Until(c.due)) // This is the delay that the test has asked for.
			if thawed := p.frozen.Load(); thawed != nil {
				<-*thawed
			}
			if _, err := to.Write(c.data); err != nil {
				l.close()
			}
		}
	})
	buf := make([]byte, 32<<10)
	for {
		n, err := from.Read(buf)
		if err != nil || !pass(buf[:n]) {
			return
		}
		chunks <- chunk{bytes.Clone(buf[:n]), time.Now().Add(time.Duration(p.delay.Load()))}
	}
}

func (l *link) close() {
	_ = l.client.Close()
	_ = l.server.Close()
}
