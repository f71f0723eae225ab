package wire

import (
	"io"
	"sync"
	"sync/atomic"
)

// drainingBody is a response body that, when it is closed early, is read to its end in the background, because
// net/http reuses a socket only after that. Conn.end limits that reading to drainTimeout.
type drainingBody struct {
	// mu is held during a Read, because mcp-go may still be in one when the background reading begins.
	mu     sync.Mutex
	body   io.ReadCloser
	ended  atomic.Bool
	closed atomic.Bool
}

func (b *drainingBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	n, err := b.body.Read(p)
	if err != nil {
		b.ended.Store(true)
	}
	return n, err
}

func (b *drainingBody) Close() error {
	if b.closed.Swap(true) {
		return nil
	}
	if b.ended.Load() {
		return b.body.Close()
	}
	go func() {
		_, _ = io.Copy(io.Discard, b)
		_ = b.body.Close()
	}()
	return nil
}
