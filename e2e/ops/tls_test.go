package ops

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/authtest"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func over(settings *tls.Config) grpc.DialOption {
	return grpc.WithTransportCredentials(credentials.NewTLS(settings))
}

func outcome(t *testing.T, c *apptest.Clients) codes.Code {
	_, err := c.ListRuns(t.Context(), new(runnelv1.ListRunsRequest))
	return status.Code(err)
}

func tlsSection(own, clients *authtest.Cert) string {
	return fmt.Sprintf("tls: {cert: %q, key: %q, client_ca: %q}\n", own.File, own.KeyFile, clients.File)
}

func TestCertificatesAsCredentials(t *testing.T) {
	t.Parallel()
	ca := authtest.Authority(t)
	spiffe := &url.URL{Scheme: "spiffe", Host: "example.org", Path: "/shop"}
	service := apptest.Start(t, tlsSection(ca.Issue(t, "server"), ca)+keys("acme/read")+`
  client_certs: [{subject: billing, scopes: [read]}, {subject: "spiffe://example.org/shop", scopes: [run]}]
`, app.Options{Redis: app.Memory, HTTP: "127.0.0.1:0"})
	with := func(own *authtest.Cert) codes.Code {
		return outcome(t, apptest.Dial(t, service.Addr, over(ca.Client(own))))
	}
	billing := ca.Issue(t, "billing")
	require.Equal(t, codes.OK, with(billing))
	require.Equal(t, codes.PermissionDenied, with(ca.Issue(t, "", spiffe)), "it is known, and lacks the scope")
	require.Equal(t, codes.Unauthenticated, with(ca.Issue(t, "unlisted")))
	require.Equal(t, codes.Unauthenticated, with(nil))
	require.Equal(t, codes.Unavailable, with(authtest.Authority(t).Issue(t, "billing")))
	require.Equal(t, codes.Unavailable, outcome(t, as(t, service.Addr, "acme/read")), "without TLS")
	require.Equal(t, codes.OK, outcome(t, as(t, service.Addr, "acme/read", over(ca.Client(nil)))))
	require.Equal(t, codes.Unauthenticated, outcome(t, as(t, service.Addr, "wrong", over(ca.Client(billing)))))

	code, body := fetch(&http.Client{Transport: &http.Transport{
		TLSClientConfig:   ca.Client(nil),
		DisableKeepAlives: true,
	}}, "https://"+service.HTTPAddr+"/readyz")
	require.Equal(t, http.StatusOK, code, body)
}

func TestCertificatesAsAGateAndTheirRenewal(t *testing.T) {
	t.Parallel()
	old := authtest.Authority(t)
	next := authtest.Authority(t)
	service := apptest.Start(t, tlsSection(old.Issue(t, "server"), old)+keys("acme/read"),
		app.Options{Redis: app.Memory})
	with := func(trusted, own *authtest.Cert) *apptest.Clients {
		return as(t, service.Addr, "acme/read", over(trusted.Client(own)))
	}
	require.Equal(t, codes.Unavailable, outcome(t, with(old, nil)), "a key alone does not pass the gate")
	connected := with(old, old.Issue(t, "anyone"))
	require.Equal(t, codes.OK, outcome(t, connected))

	renewed := next.Issue(t, "server")
	mismatched := *renewed
	mismatched.KeyFile = old.KeyFile
	require.ErrorContains(t, service.Reload(apptest.Config(t, tlsSection(&mismatched, next)+keys("other/read"))),
		"tls.cert and tls.key")
	require.Equal(t, codes.OK, outcome(t, with(old, old.Issue(t, "anyone"))), "a failed reload changes nothing")

	require.NoError(t, service.Reload(apptest.Config(t, tlsSection(renewed, next)+keys("acme/read"))))
	require.Equal(t, codes.OK, outcome(t, with(next, next.Issue(t, "anyone"))))
	require.Equal(t, codes.Unavailable, outcome(t, with(next, old.Issue(t, "anyone"))))
	require.Equal(t, codes.OK, outcome(t, connected))
}

func TestKeysFromTheCommandLine(t *testing.T) {
	t.Parallel()
	ca := authtest.Authority(t)
	own := ca.Issue(t, "anyone")
	project := e2etest.New(t,
		"# a remark\n"+provider(t, obey)+tlsSection(ca.Issue(t, "server"), ca)+"agents: {a: {model: test/m}}\n")
	create := func(args ...string) string {
		return strings.TrimSpace(project.Run(append([]string{"keys", "create"}, args...)...).OK())
	}
	first := create("first")
	second := create("second", "--tenant", "acme", "--user", "${ann}", "--scopes", "run")
	require.Regexp(t, `^rnl_[a-z2-7]{52}$`, first)
	require.NotContains(t, project.Read("runnel.yaml"), first)
	require.Equal(t, "NAME TENANT USER SCOPES first default - run,read second acme ${ann} run",
		strings.Join(strings.Fields(project.Run("keys", "list").OK()), " "))
	require.Contains(t, project.Run("keys", "list", "--json").OK(),
		`{"name":"first","scopes":["run","read"],"tenant":"default","user":""}`)

	before := project.Read("runnel.yaml")
	for want, args := range map[string][]string{
		"same name": {"create", "first"}, "approve": {"create", "x", "--scopes", "root"},
		"--tenant cannot be empty": {"create", "x", "--tenant", ""},
		"--user cannot be empty":   {"create", "x", "--user", ""}, "name must be": {"create", "a b"},
		`did you mean "first"`: {"revoke", "frist"},
	} {
		result := project.Run(append([]string{"keys"}, args...)...)
		require.NotZero(t, result.Code, args)
		require.Contains(t, result.Stderr, want)
		require.Empty(t, result.Stdout)
	}
	require.Equal(t, before, project.Read("runnel.yaml"))

	server := project.Serve("--redis", "memory")
	answer := server.Client().With("RUNNEL_API_KEY="+second).Run("run", "--tls-ca", ca.File, "--tls-cert", own.File,
		"--tls-key", own.KeyFile, "--agent", "a", "hello")
	require.Equal(t, "hello\n", answer.OK())

	c := as(t, server.Addr, first, over(ca.Client(own)))
	require.Equal(t, codes.OK, outcome(t, c))
	project.Run("keys", "revoke", "first").OK()
	require.True(t, server.Reload())
	require.Equal(t, codes.Unauthenticated, outcome(t, c))

	project.Run("keys", "revoke", "second").OK()
	require.True(t, strings.HasPrefix(project.Read("runnel.yaml"), "# a remark\n"))
	server.Restart()
	require.Equal(t, codes.Unauthenticated, outcome(t, server.Dial(over(ca.Client(own)))),
		"revoking the last key does not open the server")
}
