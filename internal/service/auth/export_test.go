package auth

import "github.com/runnel-dev/runnel/internal/service"

// AsIfAccepted returns credentials as an open call would have them, although they were never checked.
func (a *Authenticator) AsIfAccepted(credentials Credentials) service.Credential {
	return &accepted{authenticator: a, credentials: credentials}
}
