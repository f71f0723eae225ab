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
	// Region is the only region in which AWS's signatures are accepted.
	Region = "eu-west-1"
	// Project is the project that Google's credentials name.
	Project = "test-project"
)

// Cloud stands in for AWS, Google Cloud and Azure at once.
type Cloud struct {
	// URL is the address of the model service.
	URL string

	t      testing.TB
	tokens *httptest.Server
	mux    *http.ServeMux

	mu       sync.Mutex // guards the fields below
	life     time.Duration
	status   int // the status with which token requests fail, or 0
	fetches  int
	issued   map[string]grant // by access key or token
	secrets  []string
	requests []*http.Request
}

// grant is a credential that has been issued.
type grant struct {
	secretKey, token string
	expires          time.Time
}

// Start serves script until the test ends, to requests that carry a credential which this Cloud has issued.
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
func (c *Cloud) SetLife(life time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.life = life
}

// FailTokens makes the token services answer with a status, or work again if it is 0.
func (c *Cloud) FailTokens(status int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.status = status
}

// StopTokens makes the token services on plain HTTP unreachable.
func (c *Cloud) StopTokens() { c.tokens.Close() }

// Revoke ends all credentials that have been issued.
func (c *Cloud) Revoke() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.issued)
}

// Fetches counts the requests for a credential.
func (c *Cloud) Fetches() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.fetches
}

// Secrets returns every secret that has been issued, or given out in a variable or a file.
func (c *Cloud) Secrets() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.secrets)
}

// Requests returns the requests that have reached the model service, whether or not they were admitted.
func (c *Cloud) Requests() []*http.Request {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.requests)
}

func (c *Cloud) newSecret() string {
	value := rand.Text()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.secrets = append(c.secrets, value)
	return value
}

// issue makes a credential that the model service accepts, both as AWS keys and as a bearer token.
func (c *Cloud) issue() (accessKey string, g grant) {
	accessKey = "ASIA" + rand.Text()
	g = grant{secretKey: c.newSecret(), token: c.newSecret()}
	c.mu.Lock()
	defer c.mu.Unlock()
	g.expires = time.Now().Add(c.life)
	c.issued[accessKey] = g
	c.issued[g.token] = g
	return accessKey, g
}

// handleToken serves a token service. An error reply echoes the request with its secrets, so that
// tests can check that those are redacted.
func (c *Cloud) handleToken(
	pattern string, allowed func(*http.Request) bool, write func(http.ResponseWriter, string, grant),
) {
	c.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		c.mu.Lock()
		c.fetches++
		status := c.status
		c.mu.Unlock()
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
	_ = json.NewEncoder(w).Encode(v) // it fails only if the client has left
}

func writeToken(w http.ResponseWriter, _ string, g grant) {
	seconds := int(time.Until(g.expires).Round(time.Second).Seconds())
	writeJSON(w, object{"access_token": g.token, "token_type": "Bearer", "expires_in": seconds})
}

// admit reports whether a request's credential is good. If not, it writes an error that echoes the token, as AWS does.
func (c *Cloud) admit(w http.ResponseWriter, r *http.Request) bool {
	token, isBearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	key := token
	status := http.StatusUnauthorized
	if !isBearer {
		key = accessKey(r)
		token = r.Header.Get("X-Amz-Security-Token")
		status = http.StatusForbidden
	}
	c.mu.Lock()
	c.requests = append(c.requests, r)
	g := c.issued[key]
	c.mu.Unlock()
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
