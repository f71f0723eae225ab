package e2e_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit/cloudtest"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
)

func TestARunSignsInAndKeepsItsTokenSecret(t *testing.T) {
	t.Parallel()
	for ref, signIn := range map[string]func(*cloudtest.Cloud) []string{
		"bedrock/eu.anthropic.claude-sonnet-5-5": (*cloudtest.Cloud).AWSWebIdentity,
		"vertex/gemini-3.8-flash":                (*cloudtest.Cloud).GoogleServiceAccount,
		"azure/prod":                             (*cloudtest.Cloud).AzureManagedIdentity,
	} {
		t.Run(ref, func(t *testing.T) {
			t.Parallel()
			cloud := cloudtest.Start(t, func(_ context.Context, c modeltest.Conversation) modeltest.Reply {
				return modeltest.Say("You sent " + c.Header.Get("X-Amz-Security-Token") + c.Header.Get("Authorization"))
			})
			project := e2etest.New(t, "").With(signIn(cloud)...)
			cloud.FailTokens(http.StatusServiceUnavailable)
			run := project.Start("run", "--model", ref, "Hello")
			run.Stderr.Await("token service is unavailable")
			cloud.FailTokens(0)

			result := run.Wait()
			require.Regexp(t, `You sent (Bearer )?\[runnel:redacted\]`, result.OK())
			for _, secret := range cloud.Secrets() {
				require.NotContains(t, result.Stdout+result.Stderr, secret)
			}
		})
	}
}

func TestCloudsThatNoAgentUsesAreLeftAlone(t *testing.T) {
	t.Parallel()
	cloud := cloudtest.Start(t, nil)
	server := modeltest.Start(t, modeltest.Steps(modeltest.Say("Hi.")))
	project := e2etest.New(t,
		fmt.Sprintf("providers: {azure: {type: openai-chat, base_url: %q}}\nagents: {a: {model: azure/m}}",
			server.URL)).
		With(cloud.AWSContainer()...).With(cloud.GoogleMachine()...).With(cloud.AzureManagedIdentity()...).
		With("AZURE_OPENAI_API_KEY=for-another-program", "GROQ_BASE_URL=no URL", "GOOGLE_CLOUD_LOCATION=no location")

	project.Run("check").OK()
	require.Equal(t, "Hi.",
		strings.TrimSpace(project.Serve("--redis", "memory").Run("run", "--agent", "a", "Hello").OK()))
	require.Zero(t, cloud.Fetches())
	require.NotContains(t, fmt.Sprint(server.Requests()[0].Header), "for-another-program")
}
