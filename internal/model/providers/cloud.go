package providers

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/runnel-dev/runnel/internal/model/cloud"
)

// NewSession returns a sign-in for [Config.Session], or nil if the provider is no cloud. It does no I/O.
func (c Config) NewSession() *cloud.Session {
	if !c.IsCloud() {
		return nil
	}
	return cloud.NewSession(platforms[c.Type].signIn, cloud.Account{
		BaseURL: strings.TrimSpace(c.BaseURL), Preset: c.hasOwnCredential(), Token: strings.TrimSpace(c.Token),
		Region: c.Region, Profile: c.Profile, Project: c.Project, Location: c.Location,
		CredentialsFile: c.CredentialsFile,
	})
}

// hasOwnCredential reports whether the configuration gives a key or a token, so that no sign-in is needed.
func (c Config) hasOwnCredential() bool {
	for name := range c.Headers {
		name = http.CanonicalHeaderKey(name)
		_, isKey := platforms[c.Type].keyHeaders[name]
		if isKey || name == "Authorization" {
			return true
		}
	}
	return strings.TrimSpace(c.APIKey) != ""
}

// CredentialOrigin describes, for a message, the credential that a cloud's requests are sent with. It is ""
// until the session has signed in.
func (c Config) CredentialOrigin() string {
	if c.hasOwnCredential() {
		return "the provider's API key"
	}
	return c.Session.Origin()
}

// checkCloudSettings refuses cloud settings that are malformed, or that belong to another type of provider.
func (c Config) checkCloudSettings() error {
	switch {
	case c.Type != "bedrock" && c.Region+c.Profile != "":
		return errors.New("region and profile are only for the type bedrock")
	case c.Type != "vertex" && c.Project+c.Location+c.CredentialsFile != "":
		return errors.New("project, location and credentials_file are only for the type vertex")
	case c.Region != "" && !cloud.PlaceName.MatchString(c.Region):
		return fmt.Errorf("%q is not an AWS region, such as us-east-1", c.Region)
	case c.Location != "" && !cloud.PlaceName.MatchString(c.Location):
		return fmt.Errorf("%q is not a Google Cloud location, such as global or us-east5", c.Location)
	case c.Project != "" && !cloud.ProjectName.MatchString(c.Project):
		return fmt.Errorf("%q is not the ID of a Google Cloud project", c.Project)
	}
	return nil
}
