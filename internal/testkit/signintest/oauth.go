package signintest

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"

	"golang.org/x/oauth2"
)

func (s *Server) newSecretLocked() string {
	secret := rand.Text()
	s.secrets = append(s.secrets, secret)
	return secret
}

func (s *Server) register(w http.ResponseWriter, r *http.Request) {
	var metadata struct {
		RedirectURLs [1]string `json:"redirect_uris"`
		Scope        string    `json:"scope"`
	}
	_ = json.NewDecoder(r.Body).Decode(&metadata) // A client without a redirect URL is refused later.
	if metadata.Scope != scope {
		reply(w, http.StatusBadRequest, map[string]any{
			"error":             "invalid_client_metadata",
			"error_description": "the scope must be " + scope,
		})
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	id := s.newSecretLocked()
	secret := s.newSecretLocked()
	s.clients[id] = client{secret, metadata.RedirectURLs[0]}
	reply(w, http.StatusCreated, map[string]any{"client_id": id, "client_secret": secret})
}

func (s *Server) authorize(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	request := r.URL.Query()
	redirectURL := s.clients[request.Get("client_id")].redirectURL
	if redirectURL == "" || redirectURL != request.Get("redirect_uri") || request.Get("resource") != s.URL {
		http.Error(w, "unknown client, redirect URL or resource", http.StatusBadRequest)
		return
	}
	code := rand.Text()
	s.codes[code] = request
	query := url.Values{"code": {code}, "state": request["state"]}
	http.Redirect(w, r, redirectURL+"?"+query.Encode(), http.StatusFound)
}

// clientLocked returns the ID of the client that a request proves itself to be, or "".
func (s *Server) clientLocked(r *http.Request) string {
	id, secret, _ := r.BasicAuth()
	id = cmp.Or(id, r.FormValue("client_id"))
	if known, ok := s.clients[id]; !ok || known.secret != secret {
		return ""
	}
	return id
}

func (s *Server) token(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	status, body := s.issueLocked(r)
	onRefresh := s.behaviour.OnRefresh
	s.mu.Unlock()
	if onRefresh != nil && status == http.StatusOK && r.FormValue("grant_type") == "refresh_token" {
		onRefresh()
	}
	reply(w, status, body)
}

func (s *Server) issueLocked(r *http.Request) (status int, body map[string]any) {
	clientID := s.clientLocked(r)
	switch {
	case s.behaviour.TokenStatus != 0:
		return s.behaviour.TokenStatus, nil
	case clientID == "":
		return http.StatusUnauthorized, map[string]any{"error": "invalid_client"}
	}
	redeem := s.redeemCodeLocked
	if r.FormValue("grant_type") == "refresh_token" {
		redeem = s.redeemRefreshTokenLocked
	}
	g := redeem(r)
	if g == nil || g.clientID != clientID || r.FormValue("resource") != s.URL {
		description := r.FormValue("refresh_token") + r.FormValue("code") + " has been revoked"
		return http.StatusBadRequest, map[string]any{"error": "invalid_grant", "error_description": description}
	}
	g.access = s.newSecretLocked()
	if !s.behaviour.NoRefresh {
		g.refresh = s.newSecretLocked()
	}
	return http.StatusOK, map[string]any{
		"token_type": "Bearer", "access_token": g.access, "refresh_token": g.refresh,
		"expires_in": cmp.Or(s.behaviour.Lifetime, 3600),
	}
}

func (s *Server) redeemCodeLocked(r *http.Request) *grant {
	request := s.codes[r.FormValue("code")]
	delete(s.codes, r.FormValue("code"))
	if request.Get("code_challenge") != oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")) ||
		request.Get("redirect_uri") != r.FormValue("redirect_uri") {
		return nil
	}
	g := &grant{person: request.Get("person"), clientID: request.Get("client_id")}
	s.grants = append(s.grants, g)
	return g
}

func (s *Server) redeemRefreshTokenLocked(r *http.Request) *grant {
	token := r.FormValue("refresh_token")
	for i, g := range s.grants {
		if slices.Contains(g.spent, token) {
			s.t.Errorf("a refresh token of %s was used twice", g.person)
			s.grants = slices.Delete(s.grants, i, i+1)
			return nil
		}
		if g.refresh == token {
			g.spent = append(g.spent, token)
			s.refreshes++
			return g
		}
	}
	return nil
}

func (s *Server) revoke(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	clientID := s.clientLocked(r)
	if clientID == "" {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	s.grants = slices.DeleteFunc(s.grants, func(g *grant) bool {
		return g.clientID == clientID && cmp.Or(g.refresh, g.access) == r.FormValue("token")
	})
}
