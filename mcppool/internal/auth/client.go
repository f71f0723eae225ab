package auth

import (
	"context"
	"errors"
	"net/url"

	"github.com/runnel-dev/runnel/internal/base/trust"
)

// NoResource is the [Client.Resource] that leaves the parameter out.
const NoResource = "none"

// Client has the settings of an OAuth client; mcppool.OAuth documents them.
type Client struct {
	ClientID     string
	ClientSecret string
	PrivateKey   string
	KeyID        string
	Algorithm    string
	TokenURL     string
	Issuer       string
	Scopes       []string
	Resource     string
	Audience     string
	SignIn       *SignIn
	StoredSignIn *StoredSignIn
}

func (c Client) signsIn() bool { return c.SignIn != nil || c.StoredSignIn != nil }

// Validate reports what is wrong with the settings.
func (c Client) Validate() error {
	secret := c.ClientSecret != ""
	key := c.PrivateKey != ""
	unattended := !c.signsIn()
	switch {
	case c.ClientID == "" && (unattended || secret || key):
		return errors.New("OAuth needs a client ID")
	case secret && key, unattended && !secret && !key:
		return errors.New("OAuth needs either a client secret or a private key")
	case key:
		if _, err := c.assertion("validation"); err != nil {
			return err
		}
	}
	switch {
	case unattended:
		return nil
	case c.TokenURL != "":
		return errors.New("signing in discovers the token URL; set the issuer to pin it")
	case c.SignIn != nil && c.StoredSignIn != nil:
		return errors.New("set only one of a sign-in and a stored sign-in")
	case c.SignIn != nil:
		return c.SignIn.validate()
	case c.StoredSignIn.RedirectURL != "":
		return checkRedirectURL(c.StoredSignIn.RedirectURL)
	}
	return nil
}

// SignIn has the settings of the authorization code grant; mcppool.SignIn documents them.
type SignIn struct {
	RedirectURL       string
	ClientMetadataURL string
	Authorize         func(ctx context.Context, authorizationURL string) (redirectedTo string, err error)
}

func (s *SignIn) validate() error {
	if s.Authorize == nil {
		return errors.New("signing in needs an Authorize function")
	}
	if err := checkRedirectURL(s.RedirectURL); err != nil {
		return err
	}
	if s.ClientMetadataURL == "" {
		return nil
	}
	u, err := url.Parse(s.ClientMetadataURL)
	if err != nil || u.Scheme != "https" || u.Host == "" || path(u) == "" {
		return errors.New("the client metadata URL must be https and have a path")
	}
	return nil
}

func checkRedirectURL(address string) error {
	u, err := url.Parse(address)
	secure := err == nil && (u.Scheme == "https" || u.Scheme == "http" && onThisMachine(address))
	if !secure || u.Host == "" || u.Fragment != "" {
		return errors.New("the redirect URL must be https, or http on this machine, and have no fragment")
	}
	return nil
}

func onThisMachine(address string) bool {
	u, err := url.Parse(address)
	return err == nil && trust.Loopback(u.Hostname())
}

// StoredSignIn has the settings of a stored sign-in; mcppool.StoredSignIn documents them.
type StoredSignIn struct {
	RedirectURL string
}
