//go:build interop

package mcppool_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"

	"github.com/runnel-dev/runnel/internal/base/proc"
	"github.com/runnel-dev/runnel/mcppool"
)

const expectedFailures = "testdata/conformance-expected-failures.yaml"

// TestInteropConformance runs every client scenario of the official suite, on
// every revision it has. The suite also fails an expected failure that passes.
func TestInteropConformance(t *testing.T) {
	t.Parallel()
	suite := func(t *testing.T, args ...string) string {
		s := npm(t, "conformance", args...)
		command := exec.CommandContext(t.Context(), s.Command, s.Args...)
		command.Env = proc.Environ(map[string]string{"NO_COLOR": "1"})
		output, err := command.CombinedOutput()
		require.NoError(t, err, "%s", output)
		return string(output)
	}
	var expected struct{ Client []string }
	file, err := os.ReadFile(expectedFailures)
	require.NoError(t, err)
	require.NoError(t, yaml.Unmarshal(file, &expected))

	scenarios := regexp.MustCompile(`- (\S+) \[(.*)\]`).FindAllStringSubmatch(suite(t, "list", "--client"), -1)
	require.Greater(t, len(scenarios), len(expected.Client))
	for _, scenario := range scenarios {
		name := scenario[1]
		revisions := strings.Split(scenario[2], ",")
		if slices.Contains(expected.Client, name) {
			revisions = revisions[len(revisions)-1:]
		}
		for _, revision := range revisions {
			t.Run(name+" "+revision, func(t *testing.T) {
				t.Parallel()
				args := []string{
					"client", "--command", os.Args[0] + " be driver", "--scenario", name, "--expected-failures",
					expectedFailures,
				}
				if revision != "extension" {
					args = append(args, "--spec-version", revision)
				}
				summary := regexp.MustCompile(`Passed: .*`).FindString(suite(t, args...))
				t.Log(summary)
				// The skills scenarios skip every check for a client that loads no skills.
				if !slices.Contains(expected.Client, name) && !strings.HasPrefix(name, "sep-2640-") {
					require.Regexp(t, `^Passed: [1-9]`, summary)
				}
			})
		}
	}
}

func init() {
	programs["driver"] = func(args []string) {
		if err := drive(context.Background(), args[len(args)-1], os.Getenv("MCP_CONFORMANCE_SCENARIO"),
			gjson.Parse(os.Getenv("MCP_CONFORMANCE_CONTEXT"))); err != nil {
			log.Fatal(err)
		}
	}
}

// credentials are the settings that a scenario expects its client to have been given.
func credentials(scenario string, given gjson.Result) *mcppool.OAuth {
	if !strings.HasPrefix(scenario, "auth/") {
		return nil
	}
	oauth := &mcppool.OAuth{
		ClientID: given.Get("client_id").Str, ClientSecret: given.Get("client_secret").Str,
		PrivateKey: given.Get("private_key_pem").Str, Algorithm: given.Get("signing_algorithm").Str,
	}
	if !strings.HasPrefix(scenario, "auth/client-credentials-") {
		oauth.SignIn = &mcppool.SignIn{RedirectURL: redirectURL, Authorize: browse}
	}
	// Only where it is compared: another scenario would try to fetch it.
	if scenario == "auth/basic-cimd" {
		oauth.SignIn.ClientMetadataURL = "https://conformance-test.local/client-metadata.json"
	}
	return oauth
}

// drive is the client under test. Only its credentials depend on the scenario: it
// calls the tools it is told to, or else all, and accepts every form as it stands.
func drive(ctx context.Context, url, scenario string, given gjson.Result) error {
	s := mcppool.Server{Name: "s", URL: url, OAuth: credentials(scenario, given)}
	pool, err := mcppool.New([]mcppool.Server{s})
	if err != nil {
		return err
	}
	defer pool.Close()
	if err := pool.Warm(ctx); err != nil {
		return err
	}
	lease, err := pool.Acquire(ctx, "s", mcppool.Caller{})
	if err != nil {
		return err
	}

	accept := json.RawMessage(`{"action":"accept","content":{}}`)
	calls := plannedCalls(lease.Catalog(), given)
	for ; len(calls) > 0; calls = calls[1:] {
		call := calls[0]
		call.OnInput = func(context.Context, mcppool.InputRequest) (json.RawMessage, error) { return accept, nil }
		result, err := lease.Call(ctx, call)
		if err != nil {
			return err
		}
		if input := result.InputRequired; input != nil {
			call.Resume = &mcppool.Resume{State: input.State, Responses: map[string]json.RawMessage{}}
			for _, request := range input.Requests {
				call.Resume.Responses[request.ID] = accept
			}
			calls = append(calls, call) // Last, so that other calls come between the rounds.
		}
	}
	return nil
}

func plannedCalls(catalog *mcppool.Catalog, given gjson.Result) (calls []mcppool.Call) {
	for _, call := range given.Get("toolCalls").Array() {
		calls = append(calls, mcppool.Call{
			Tool:      call.Get("name").Str,
			Arguments: json.RawMessage(call.Get("arguments").Raw),
		})
	}
	if calls != nil {
		return calls
	}
	// An object argument gets the longest schema: one scenario wants that echoed.
	samples := map[string]string{"number": "2", "integer": "2", "string": `"text"`, "boolean": "true"}
	for _, tool := range catalog.Tools {
		if len(tool.Schema) > len(samples["object"]) {
			samples["object"] = string(tool.Schema)
		}
	}
	for _, tool := range catalog.Tools {
		var members []string
		for name, property := range gjson.GetBytes(tool.Schema, "properties").ForEach {
			if sample := samples[property.Get("type").Str]; sample != "" {
				members = append(members, name.Raw+":"+sample)
			}
		}
		calls = append(calls, mcppool.Call{
			Tool:      tool.Name,
			Arguments: fmt.Appendf(nil, "{%s}", strings.Join(members, ",")),
		})
	}
	return calls
}
