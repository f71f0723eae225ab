// Package cloud signs in to AWS, Google Cloud and Azure, each through its maker's own library.
// Nothing is read or fetched until a [Session] is first asked for a credential.
package cloud

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// Account is what a configuration says of how to reach a cloud. What it leaves empty, the cloud's
// library looks for in its usual places.
type Account struct {
	BaseURL string
	// Preset says that requests already carry a key or a token. The session then only finds the address.
	Preset bool

	Token                              string // Azure: from AZURE_OPENAI_AD_TOKEN
	Region, Profile                    string // AWS
	Project, Location, CredentialsFile string // Google Cloud
}

// Credential is one sign-in, with the only address that it is sent to. It never changes.
type Credential struct {
	Address url.URL
	Parent  string // Google Cloud: the path of the project and location, if there is a project

	origin  string    // where it came from, in words
	secrets []string  // what must never be shown
	expires time.Time // zero if it never expires
	// sign adds the credential to a request. It is nil if the account is preset.
	sign func(req *http.Request) error
}

// Cloud names one of the clouds.
type Cloud uint8

// The clouds.
const (
	AWS Cloud = iota + 1
	Google
	Azure
)

// source fetches a credential each time that it is called. It is never called concurrently, and its errors are
// of the type *failure.
type source func(context.Context) (*Credential, error)

// sources has, for each cloud, the function that makes a new source. Making one does no I/O.
var sources = map[Cloud]func(Account) source{AWS: awsSource, Google: googleSource, Azure: azureSource}

func (c *Credential) setBearer(token string, expires time.Time) {
	c.secrets = []string{token}
	c.expires = expires
	value := "Bearer " + token
	c.sign = func(req *http.Request) error {
		req.Header.Set("Authorization", value)
		return nil
	}
}

func parseAddress(address string) (url.URL, error) {
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https" {
		return url.URL{}, refused(
			"the endpoint must be a URL that starts with http:// or https://, and has no password")
	}
	return *u, nil
}
