package cloud

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"

	"github.com/runnel-dev/runnel/internal/base/secret"
)

// failure is a sign-in that did not work. Its message holds no secret.
type failure struct {
	message string
	outage  bool // a token service is down, and the same sign-in may work later
}

func (f *failure) Error() string { return f.message }

// refused is the failure for a credential or a setting that is missing or wrong.
func refused(format string, args ...any) error {
	return &failure{message: withoutSecrets(fmt.Sprintf(format, args...))}
}

// down is the failure for a token service that is unavailable.
func down(cloud string, cause error) error {
	return &failure{
		outage:  true,
		message: withoutSecrets(fmt.Sprintf("%s's token service is unavailable: %v", cloud, cause)),
	}
}

// meansOutage reports whether a token service's status says nothing against the credential.
// Azure's metadata service answers 410 while it is being updated.
func meansOutage(status int) bool {
	return status >= http.StatusInternalServerError || status == http.StatusTooManyRequests ||
		status == http.StatusRequestTimeout || status == http.StatusGone
}

// unreachable reports whether err is a fault of the network. An untrusted certificate does not count.
func unreachable(err error) bool {
	if _, ok := errors.AsType[*net.OpError](err); ok {
		return true
	}
	if sent, ok := errors.AsType[*url.Error](err); ok && (sent.Timeout() || errors.Is(sent, io.EOF)) {
		return true
	}
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, io.ErrUnexpectedEOF)
}

// The libraries quote what a token service or a helper program answered, which may hold a new token or
// echo what it was sent.
var (
	secretVariables = strings.Fields(`AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_CONTAINER_AUTHORIZATION_TOKEN
		AZURE_CLIENT_SECRET AZURE_CLIENT_CERTIFICATE_PASSWORD AZURE_PASSWORD IDENTITY_HEADER`)
	secretField = regexp.MustCompile(`(?i)((?:token|secret|assertion|password|accesskey)(?:\\?" ?: ?\\?"|=))[^"&\s]+`)
	webToken    = regexp.MustCompile(`eyJ[\w-]+\.[\w.-]+`)
)

func withoutSecrets(message string) string {
	redactor := secret.New()
	for _, name := range secretVariables {
		redactor.Add(os.Getenv(name))
	}
	message = strings.Join(strings.Fields(redactor.String(message)), " ")
	message = secretField.ReplaceAllString(message, "${1}"+secret.Mask)
	return webToken.ReplaceAllString(message, secret.Mask)
}
