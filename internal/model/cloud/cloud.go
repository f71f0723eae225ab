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
	// Preset says that requests already carry a key or a token, so that only the address is looked for.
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
	expires time.Time // zero for never
	// sign is nil if the account is preset.
	sign func(req *http.Request) error
}

// Cloud says whom to sign in to.
type Cloud uint8

// The clouds.
const (
	AWS Cloud = iota + 1
	Google
	Azure
)

// source gets a credential each time that it is called, which is never concurrently. A failure is a *failure.
type source func(context.Context) (*Credential, error)

// sources make one that knows nothing of earlier sign-ins. They do no I/O.
var sources = map[Cloud]func(Account) source{AWS: awsSource, Google: googleSource, Azure: azureSource}

func (c *Credential) setBearer(token string, expires time.Time) {
	c.secrets, c.expires = []string{token}, expires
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
