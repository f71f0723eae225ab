package cloud

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"regexp"
	"strconv"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"
	"cloud.google.com/go/compute/metadata"
)

// ProjectName matches a Google Cloud project, which becomes part of a path.
var ProjectName = regexp.MustCompile(`^[a-zA-Z0-9][\w.:-]*$`)

var apiVersion = regexp.MustCompile(`/v1(beta1)?/*$`)

// googleSource signs in to Vertex AI with application default credentials.
func googleSource(account Account) source {
	return func(ctx context.Context) (*Credential, error) {
		location := cmp.Or(account.Location, "global")
		address, err := parseAddress(cmp.Or(account.BaseURL, vertexEndpoint(location)))
		if err != nil {
			return nil, err
		}
		address.Path = apiVersion.ReplaceAllString(address.Path, "") // each route adds its own version
		address.RawPath = ""
		c := &Credential{Address: address}
		project := account.Project
		if !account.Preset {
			project, err = signInToGoogle(ctx, account, c)
			if err != nil {
				return nil, err
			}
		}
		if project != "" { // with an API key there may be none, since the key implies its project
			c.Parent = "/projects/" + project + "/locations/" + location
		}
		return c, nil
	}
}

func vertexEndpoint(location string) string {
	switch location {
	case "global":
		return "https://aiplatform.googleapis.com"
	case "us", "eu":
		return "https://aiplatform." + location + ".rep.googleapis.com"
	}
	return "https://" + location + "-aiplatform.googleapis.com"
}

// signInToGoogle gives c its token, and returns the project.
func signInToGoogle(ctx context.Context, account Account, c *Credential) (project string, err error) {
	found, err := credentials.DetectDefault(&credentials.DetectOptions{
		Scopes:          []string{"https://www.googleapis.com/auth/cloud-platform"},
		CredentialsFile: account.CredentialsFile,       //nolint:staticcheck // the operator's own file, of any type
		Logger:          slog.New(slog.DiscardHandler), // the default one can be made to log tokens
	})
	if err != nil {
		return "", noGoogleCredential(err)
	}
	token, err := found.Token(ctx)
	if err != nil {
		return "", googleFailure(err)
	}
	c.origin = "the Google credential"
	c.setBearer(token.Value, token.Expiry)

	// A person's credential has no project of its own, but may name one that pays for its calls.
	payer, _ := found.QuotaProjectID(ctx) // it is read from the file or a variable, which cannot fail
	if payer != "" {
		bearer := c.sign
		c.sign = func(req *http.Request) error {
			req.Header.Set("X-Goog-User-Project", payer)
			return bearer(req)
		}
	}
	if account.Project != "" {
		return account.Project, nil
	}
	project, err = found.ProjectID(ctx)
	if err != nil {
		return "", googleFailure(err)
	}
	project = cmp.Or(project, payer)
	if !ProjectName.MatchString(project) {
		return "", refused("no Google Cloud project is set: set GOOGLE_CLOUD_PROJECT, or the provider's project")
	}
	return project, nil
}

func noGoogleCredential(err error) error {
	return refused("no Google credential was found: run `gcloud auth application-default login`, "+
		"or set GOOGLE_APPLICATION_CREDENTIALS (%v)", err)
}

// statusInWords finds an HTTP status in an error's text, which is the only place where federation and
// impersonation report it.
var statusInWords = regexp.MustCompile(`status code (\d{3})`)

func googleFailure(err error) error {
	if _, ok := errors.AsType[metadata.NotDefinedError](err); ok { // a machine without a service account
		return noGoogleCredential(err)
	}
	status := 0
	if reply, ok := errors.AsType[*auth.Error](err); ok && reply.Response != nil {
		status = reply.Response.StatusCode
	} else if reply, ok := errors.AsType[*metadata.Error](err); ok {
		status = reply.Code
	} else if m := statusInWords.FindStringSubmatch(err.Error()); m != nil {
		status, _ = strconv.Atoi(m[1]) // the pattern allows only digits
	}
	if meansOutage(status) || unreachable(err) {
		return down("Google", err)
	}
	return refused("the Google credential has expired or was refused; sign in again, "+
		"as with `gcloud auth application-default login`: %v", err)
}
