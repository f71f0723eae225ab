package providers_test

import (
	"cmp"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/providers"
)

func eachType(t *testing.T, test func(t *testing.T, kind string)) {
	t.Parallel()
	for _, kind := range providers.Types() {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}

func user(text string) model.Message { return model.Message{Role: model.User, Text: text} }

func assistant(text string, calls ...model.Call) model.Message {
	return model.Message{Role: model.Assistant, Text: text, Calls: calls}
}

func result(c model.Call, text string) model.Message {
	return model.Message{Role: model.ToolResult, CallID: c.ID, Name: c.Name, Text: text}
}

func newRequest(messages ...model.Message) *model.Request {
	return &model.Request{Model: "m", Messages: append([]model.Message{user("hi")}, messages...)}
}

func toolset(names ...string) *model.Toolset {
	var tools []model.Tool
	for _, name := range names {
		tools = append(tools, model.Tool{Name: name})
	}
	return model.NewToolset(tools)
}

// advance takes a turn, and adds it to the conversation with a result for each call.
func advance(t *testing.T, p model.Provider, req *model.Request) *model.Response {
	t.Helper()
	resp, err := p.Stream(t.Context(), req, nil)
	require.NoError(t, err)
	req.Messages = append(req.Messages, model.Message{
		Role: model.Assistant, Text: resp.Text, Calls: resp.Calls, Native: resp.Native,
	})
	for _, c := range resp.Calls {
		req.Messages = append(req.Messages, result(c, "ok"))
	}
	return resp
}

func failure(t *testing.T, p model.Provider, want model.Failure) model.Error {
	t.Helper()
	resp, err := p.Stream(t.Context(), newRequest(), nil)
	require.Nil(t, resp)
	var failed *model.Error
	require.ErrorAs(t, err, &failed)
	require.Equal(t, want, failed.Failure, failed.Message)
	return *failed
}

// canned is a transport that gives the same stream to every request, in reads of a chosen size.
type canned struct {
	stream  string
	size    func() int
	request io.ReadCloser // the latest body
}

func (c *canned) RoundTrip(r *http.Request) (*http.Response, error) {
	c.request = r.Body
	return &http.Response{
		StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"text/event-stream"}},
		Body: io.NopCloser(chopped{strings.NewReader(c.stream), c.size}),
	}, nil
}

func (c *canned) sent(t *testing.T) string {
	t.Helper()
	body, err := io.ReadAll(c.request)
	require.NoError(t, err)
	return string(body)
}

func (c *canned) provider(kind, host string) model.Provider {
	p, err := providers.New(providers.Config{
		Name: kind, Type: kind, BaseURL: "http://" + cmp.Or(host, "local.invalid"), Transport: c,
	})
	if err != nil {
		panic(err)
	}
	return p
}

type chopped struct {
	io.Reader
	size func() int
}

func (c chopped) Read(p []byte) (int, error) {
	if c.size != nil {
		p = p[:min(len(p), c.size())]
	}
	return c.Reader.Read(p)
}

func events(data ...string) *canned {
	return &canned{stream: "data: " + strings.Join(data, "\n\ndata: ") + "\n\n"}
}
