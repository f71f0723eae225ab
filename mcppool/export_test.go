package mcppool

import "net/http"

// WithHTTPTransport gives every HTTP server the same transport, so that a test can do without the network.
func WithHTTPTransport(transport *http.Transport) Option {
	return func(p *Pool) {
		p.httpTransport = func(string) *http.Transport { return transport }
	}
}
