// Package cloudtest stands in for the clouds on loopback: their token services, and a model service that
// takes only what those have issued.
package cloudtest

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/runnel-dev/runnel/internal/model/scripted"
)

const (
	// Region is the only one in which AWS's signatures are accepted.
	Region = "eu-west-1"
	// Project is that of Google's credentials.
	Project = "test-project"
)

// Cloud is all three clouds.
type Cloud struct {
	// URL is that of the model service.
	URL string

	t      testing.TB
	tokens *httptest.Server
	mux    *http.ServeMux

	mu       sync.Mutex
	life     time.Duration
	status   int // with which token requests fail, or 0
	fetches  int
	issued   map[string]grant // by access key or token
	secrets  []string
	requests []*http.Request
}

type grant struct {
	secretKey, token string
	expires          time.Time
}

// Start serves script to those who have signed in, until the test ends.
func Start(t testing.TB, script scripted.Script) *Cloud {
	t.Helper()
	c := &Cloud{t: t, mux: http.NewServeMux(), life: time.Hour, issued: map[string]grant{}}
	c.tokens = httptest.NewServer(c.mux)
	t.Cleanup(c.tokens.Close)

	models := scripted.Handler{
		Script:   script,
		Rejected: func(err error) { t.Errorf("the model rejected a request: %v", err) },
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if c.admit(w, r) {
			models.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	c.URL = server.URL
	return c
}

// SetLife sets how long the credentials that are issued from now on last.
func (c *Cloud) SetLife(life time.Duration) { c.locked(func() { c.life = life }) }

// FailTokens makes the token services answer with a status, or work again if it is 0.
func (c *Cloud) FailTokens(status int) { c.locked(func() { c.status = status }) }

// StopTokens makes the token services on plain HTTP unreachable.
func (c *Cloud) StopTokens() { c.tokens.Close() }

// Revoke ends all credentials that have been issued.
func (c *Cloud) Revoke() { c.locked(func() { clear(c.issued) }) }

// Fetches counts the requests for a credential.
func (c *Cloud) Fetches() (n int) {
	c.locked(func() { n = c.fetches })
	return n
}

// Secrets returns all that have been issued or given out in variables.
func (c *Cloud) Secrets() (all []string) {
	c.locked(func() { all = slices.Clone(c.secrets) })
	return all
}

// Requests returns those that have reached the model service, whether or not they were admitted.
func (c *Cloud) Requests() (all []*http.Request) {
	c.locked(func() { all = slices.Clone(c.requests) })
	return all
}

func (c *Cloud) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

func (c *Cloud) newSecret() string {
	value := rand.Text()
	c.locked(func() { c.secrets = append(c.secrets, value) })
	return value
}

func (c *Cloud) issue() (accessKey string, g grant) {
	accessKey, g = "ASIA"+rand.Text(), grant{secretKey: c.newSecret(), token: c.newSecret()}
	c.locked(func() {
		g.expires = time.Now().Add(c.life)
		c.issued[accessKey], c.issued[g.token] = g, g
	})
	return accessKey, g
}

// handleToken serves a token service. A request that fails, or that allowed refuses, gets itself echoed.
func (c *Cloud) handleToken(
	pattern string, allowed func(*http.Request) bool, write func(http.ResponseWriter, string, grant),
) {
	c.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		status := 0
		c.locked(func() {
			c.fetches++
			status = c.status
		})
		if err := r.ParseForm(); err != nil || !allowed(r) {
			c.t.Errorf("a token service refused %s %s", r.Method, r.URL.Path)
			status = http.StatusBadRequest
		}
		if status == 0 {
			key, g := c.issue()
			write(w, key, g)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		echo := fmt.Sprint(r.Form.Encode(), " ", r.Header["Authorization"], r.Header["X-Identity-Header"])
		writeJSON(w, object{"error": "invalid_grant", "error_description": echo, "message": echo})
	})
}

type object = map[string]any

func writeJSON(w http.ResponseWriter, v object) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(v) // a client that has left is no concern
}

func writeToken(w http.ResponseWriter, _ string, g grant) {
	seconds := int(time.Until(g.expires).Round(time.Second).Seconds())
	writeJSON(w, object{"access_token": g.token, "token_type": "Bearer", "expires_in": seconds})
}

// admit answers a request whose credential is not good. Like AWS, it then echoes the token.
func (c *Cloud) admit(w http.ResponseWriter, r *http.Request) bool {
	c.locked(func() { c.requests = append(c.requests, r) })
	token, isBearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	key, status := token, http.StatusUnauthorized
	if !isBearer {
		key, token, status = accessKey(r), r.Header.Get("X-Amz-Security-Token"), http.StatusForbidden
	}
	var g grant
	c.locked(func() { g = c.issued[key] })
	var problem string
	switch {
	case time.Now().After(g.expires) || g.token != token:
		problem = "The security token included in the request is expired"
	case !isBearer && !signedWith(r, g.secretKey):
		c.t.Errorf("the signature of %s does not match", r.RequestURI)
		problem = "The request signature we calculated does not match"
	default:
		return true
	}
	w.WriteHeader(status)
	writeJSON(w, object{"message": problem + ": " + token})
	return false
}
