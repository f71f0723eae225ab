package providers_test

import (
	"cmp"
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/providers"
	"github.com/runnel-dev/runnel/internal/model/scripted"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
)

// serve returns a provider for handler. The path of the base URL is taken from c.BaseURL.
func serve(t testing.TB, c providers.Config, handler http.HandlerFunc) model.Provider {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	c.Type, c.BaseURL = cmp.Or(c.Type, "openai-chat"), server.URL+c.BaseURL
	p, err := providers.New(c)
	require.NoError(t, err)
	return p
}

func replying(status int, body string, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(headers); i += 2 {
			w.Header().Set(headers[i], headers[i+1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func TestErrorsAreClassified(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		status  int
		body    string
		headers []string
		want    model.Failure
		wait    time.Duration
	}{
		{429, `{"error":{"code":"insufficient_quota","message":"m"}}`, nil, model.Rejected, 0},
		{429, ``, []string{"Retry-After-Ms", "250", "Retry-After", "1"}, model.RateLimited, 250 * time.Millisecond},
		{429, ``, []string{"Retry-After", "NaN"}, model.RateLimited, 0},
		{429, ``, []string{"Retry-After", "1e30"}, model.RateLimited, 24 * time.Hour},
		{503, ``, []string{"Retry-After", "Fri, 31 Dec 9999 23:59:59 GMT"}, model.Transient, 24 * time.Hour},
		{503, ``, []string{"Retry-After", "Sun, 06 Nov 1994 08:49:37 GMT"}, model.Transient, 0},
		{
			429, `[{"error":{"code":429,"message":"m","details":[{"links":[]},{"retryDelay":"37s"}]}}]`, nil,
			model.RateLimited, 37 * time.Second,
		},
		{
			429, `{"error":{"message":"Rate limit reached. Please try again in 1.5s."}}`, nil, model.RateLimited,
			1500 * time.Millisecond,
		},
		{429, `{"error":{"message":"Request too large for m on tokens per min"}}`, nil, model.TooLong, 0},
		{400, `{"error":{"message":"This model's maximum context length is 8192 tokens."}}`, nil, model.TooLong, 0},
		{
			400, `{"error":{"message":"The input token count (9) exceeds the maximum number of tokens allowed (8)."}}`,
			nil, model.TooLong, 0,
		},
		{400, `{"error":{"type":"exceed_context_size_error","message":"m"}}`, nil, model.TooLong, 0},
		{413, `<html>`, nil, model.TooLong, 0},
		{400, `{"error":{"code":"content_filter"}}`, nil, model.Refused, 0},
		{404, `{"error":"model not found"}`, nil, model.Rejected, 0},
		{500, `{"error":{"message":"image input is not supported"}}`, nil, model.Rejected, 0},
		{408, ``, nil, model.Transient, 0},
		{502, `<html>`, nil, model.Transient, 0},
		{500, ``, []string{"X-Should-Retry", "false"}, model.Rejected, 0},
		{400, ``, []string{"X-Should-Retry", "true"}, model.Transient, 0},
		{200, `{"error":{"code":503,"message":"m"}}`, nil, model.Transient, 0},
		{200, `<html>Welcome</html>`, nil, model.Rejected, 0},
	} {
		failed := failure(t, serve(t, providers.Config{}, replying(c.status, c.body, c.headers...)), c.want)
		require.Equal(t, c.wait, failed.RetryAfter, c)
		require.Equal(t, c.status, failed.Status, c)
	}
}

func TestErrorsAreSafeToStore(t *testing.T) {
	t.Parallel()
	c := providers.Config{
		APIKey:  "SECRET-key\n",
		BaseURL: "/v1?sig=SECRET-query",
		Headers: map[string]string{"X-Team": "Token SECRET-header"},
	}
	for _, status := range []int{http.StatusUnauthorized, http.StatusOK} {
		for padding := 1900; padding < 2000; padding += 7 { // so that the cut falls within secrets and runes
			body := `{"error":"` + strings.Repeat("x",
				padding) + "\xe2M SECRET-key SECRET-header SECRET-query" + strings.Repeat("😀", 1000) + `"}`
			_, err := serve(t, c, replying(status, body)).Stream(t.Context(), newRequest(), nil)
			require.NotContains(t, err.Error(), "SE")
			require.True(t, utf8.ValidString(err.Error()))
			require.Less(t, len(err.Error()), 2100)
		}
	}
}

func TestEndlessErrorBodyIsCut(t *testing.T) {
	t.Parallel()
	failure(t, serve(t, providers.Config{}, func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusBadGateway)
		_, _ = w.Write(make([]byte, 1<<20))
		<-r.Context().Done()
	}), model.Transient)
}

func TestAddressAndCredentials(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ kind, base, uri, header, value string }{
		{"openai-chat", "/v1/?api-version=1", "/v1/chat/completions?api-version=1", "Authorization", "Bearer key"},
		{"openai-responses", "/v1", "/v1/responses", "Authorization", "Bearer key"},
		{"anthropic", "", "/v1/messages", "X-Api-Key", "key"},
		{"anthropic", "/gateway/v1/", "/gateway/v1/messages", "X-Team", "a"},
		{"gemini", "", "/v1beta/models/m:streamGenerateContent?alt=sse", "X-Goog-Api-Key", "key"},
		{"gemini", "/v1", "/v1/models/m:streamGenerateContent?alt=sse", "X-Team", "a"},
	} {
		seen := make(chan []string, 1)
		config := providers.Config{
			Type: c.kind, BaseURL: c.base, APIKey: "key", Headers: map[string]string{"x-team": "a"},
		}
		failure(t,
			serve(t, config, func(_ http.ResponseWriter, r *http.Request) {
				seen <- []string{r.RequestURI, r.Header.Get(c.header)}
			}), model.Transient)
		require.Equal(t, []string{c.uri, c.value}, <-seen)
	}
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	t.Parallel()
	elsewhere := modeltest.Start(t, modeltest.Steps(modeltest.Say("ok")))
	p := serve(t, providers.Config{APIKey: "key"},
		replying(http.StatusTemporaryRedirect, "", "Location", elsewhere.URL+"/chat/completions"))
	require.Contains(t, failure(t, p, model.Rejected).Message, "redirect")
	require.Empty(t, elsewhere.Requests())
}

func TestUntrustedCertificateIsNotRetried(t *testing.T) {
	t.Parallel()
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	p, err := providers.New(providers.Config{Type: "anthropic", BaseURL: server.URL})
	require.NoError(t, err)
	require.Contains(t, failure(t, p, model.Rejected).Message, "certificate")
}

func TestDroppedConnectionIsTransient(t *testing.T) {
	t.Parallel()
	failure(t, serve(t, providers.Config{}, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }),
		model.Transient)
}

func TestConnectionClosedWhileIdleIsReplaced(t *testing.T) {
	t.Parallel()
	var clients sync.Map
	handler := scripted.Handler{Script: scripted.Steps(scripted.Say("ok"))}
	p := serve(t, providers.Config{}, func(w http.ResponseWriter, r *http.Request) {
		if _, reused := clients.LoadOrStore(r.RemoteAddr, true); reused {
			clients.Delete(r.RemoteAddr)
			panic(http.ErrAbortHandler)
		}
		handler.ServeHTTP(w, r)
	})
	for range 5 {
		advance(t, p, newRequest())
	}
}

func TestSilenceTimesOut(t *testing.T) {
	t.Parallel()
	for _, midStream := range []bool{false, true} {
		p := serve(t, providers.Config{IdleTimeout: 50 * time.Millisecond}, scripted.Handler{
			Script: func(ctx context.Context, _ scripted.Conversation) scripted.Reply {
				if !midStream {
					<-ctx.Done()
				}
				return scripted.Reply{Chunks: []string{"a"}, After: func(int) { <-ctx.Done() }}
			},
		}.ServeHTTP)
		require.Contains(t, failure(t, p, model.Transient).Message, "nothing arrived for 50ms")
	}
}

func TestReplyHeldOpenAfterItsEnd(t *testing.T) {
	t.Parallel()
	p := serve(t, providers.Config{}, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(w, chatDeltas(`{"content":"ok"}`).stream)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	require.Equal(t, "ok", advance(t, p, newRequest()).Text)
}

func TestConnectionsAreReused(t *testing.T) {
	eachType(t, func(t *testing.T, kind string) {
		const requests = 20
		var clients sync.Map
		var connections atomic.Int64
		handler := scripted.Handler{Script: scripted.Steps(scripted.Say("ok"))}
		p := serve(t, providers.Config{Type: kind}, func(w http.ResponseWriter, r *http.Request) {
			if _, known := clients.LoadOrStore(r.RemoteAddr, true); !known {
				connections.Add(1)
			}
			handler.ServeHTTP(w, r)
			_ = http.NewResponseController(w).Flush() // the end of the body follows apart from the last event
		})
		for range requests {
			advance(t, p, newRequest())
		}
		require.Less(t, connections.Load(), int64(requests/2)) // a starved machine may lose a few
	})
}
