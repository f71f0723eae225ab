package wire

import (
	"net"
	"net/http"
	"time"
)

// Transport is the pool of connections that all providers share. It is used without an
// http.Client, so no redirect is followed and a key goes only to the host that it was configured for.
var Transport = &http.Transport{
	Proxy:               http.ProxyFromEnvironment,
	DialContext:         (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
	TLSHandshakeTimeout: 15 * time.Second,
	ForceAttemptHTTP2:   true,
	// Without pings, retries would keep landing on a shared connection that has silently died.
	HTTP2:               &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
	MaxIdleConnsPerHost: 4096, // HTTP/1 needs a connection for each stream in flight
	IdleConnTimeout:     90 * time.Second,
	DisableCompression:  true, // a proxy that compresses would buffer the deltas
}

// NewHeader returns the headers that every request has.
func NewHeader() http.Header {
	return http.Header{
		"Content-Type": {"application/json"}, "Accept": {"text/event-stream"}, "User-Agent": {"runnel"},
		// A header without a value is not sent. This one tells net/http that it may resend the request when a
		// reused connection closes with no reply, as those of llama.cpp do.
		"Idempotency-Key": nil,
	}
}
