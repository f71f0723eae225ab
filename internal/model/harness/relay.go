package harness

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/providers"
)

// relay sends a CLI's requests to the provider. It is the transport of an ordinary adapter, and
// puts the CLI's body in place of the adapter's. So the key is added, and the reply's text, calls,
// usage and failures are read, just as for any other agent.
type relay struct {
	adapter model.Provider
	next    http.RoundTripper // the transport that really sends requests
	idle    time.Duration     // the provider's idle timeout

	request *modelRequest // the one being sent
	events  *bytes.Buffer // its reply so far
}

func newRelay(provider providers.Config) (r *relay, err error) {
	r = &relay{idle: cmp.Or(provider.IdleTimeout, providers.DefaultIdleTimeout)}
	provider.Intercept = func(next http.RoundTripper) http.RoundTripper {
		r.next = next // a cloud calls this for each route, but always with the same transport
		return r
	}
	r.adapter, err = providers.New(provider)
	return r, err
}

// send makes one attempt. It returns the turn, with tools named as the model named them, and the
// events that it was read from.
func (r *relay) send(
	ctx context.Context, name string, request *modelRequest, emit func(model.Delta),
) (*model.Response, []byte, error) {
	r.request = request
	r.events = new(bytes.Buffer)
	defer func() {
		r.request = nil
		r.events = nil
	}()
	turn, err := r.adapter.Stream(ctx, &model.Request{Model: name}, emit)
	return turn, r.events.Bytes(), err
}

// RoundTrip implements [http.RoundTripper].
func (r *relay) RoundTrip(adapted *http.Request) (*http.Response, error) {
	target := *adapted.URL
	target.RawQuery = strings.Trim(target.RawQuery+"&"+r.request.query, "&")
	out, err := http.NewRequestWithContext(adapted.Context(), http.MethodPost, target.String(),
		bytes.NewReader(r.request.body))
	if err != nil {
		return nil, err
	}
	out.Header = r.request.header.Clone()
	for _, name := range []string{"Authorization", "X-Api-Key", "Accept-Encoding", "Connection", "Content-Length"} {
		out.Header.Del(name)
	}
	for name, values := range adapted.Header {
		switch own := out.Header.Get(name); {
		case own != "" && name == "User-Agent": // the CLI's stays
		case own != "" && name == "Anthropic-Beta": // the CLI's flags stay too, since its body relies on them
			out.Header.Set(name, own+","+values[0])
		default:
			out.Header[name] = values
		}
	}
	response, err := r.next.RoundTrip(out)
	if err != nil {
		return nil, err
	}
	response.Body = struct {
		io.Reader
		io.Closer
	}{io.TeeReader(io.LimitReader(response.Body, maxMessage), r.events), response.Body}
	return response, nil
}
