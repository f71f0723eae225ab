package docs_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/runnel-dev/runnel/internal/testkit"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const apiPage = "docs/api.md"

func TestAPIPageCommands(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "jq")
	newReader(t).mustFollow(apiPage)
}

func methods(t *testing.T) (all []protoreflect.MethodDescriptor) {
	protoregistry.GlobalFiles.RangeFilesByPackage("runnel.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				all = append(all, service.Methods().Get(j))
			}
		}
		return true
	})
	require.NotEmpty(t, all)
	return all
}

func TestAPIPageCallsEveryMethod(t *testing.T) {
	t.Parallel()
	var commands string
	for _, s := range steps(t, read(t, apiPage)) {
		if !s.fails {
			commands += s.code
		}
	}
	for _, method := range methods(t) {
		if strings.HasSuffix(string(method.Name()), "SignIn") {
			continue // These methods need a person at a browser.
		}
		call := fmt.Sprintf(`localhost:7070 %s/%s\b`, method.Parent().FullName(), method.Name())
		if !regexp.MustCompile(call).MatchString(commands) {
			t.Errorf("no command calls %s", method.FullName())
		}
	}
}

// column returns the names in the first column of the table under a heading.
func column(t *testing.T, heading string) (names []string) {
	_, section, found := strings.Cut(read(t, apiPage), "# "+heading+"\n")
	require.True(t, found, heading)
	section, _, _ = strings.Cut(section, "\n#")
	for _, cell := range regexp.MustCompile(`(?m)^\|[^|]*`).FindAllString(section, -1) {
		names = append(names, regexp.MustCompile(`\w+`).FindAllString(cell, -1)...)
	}
	require.NotEmpty(t, names, heading)
	return names[1:] // The first name is the column's title.
}

func TestAPIPageListsEveryKind(t *testing.T) {
	t.Parallel()
	var events []string
	kinds := new(runnelv1.Event).ProtoReflect().Descriptor().Oneofs().ByName("kind").Fields()
	for i := range kinds.Len() {
		events = append(events, string(kinds.Get(i).Name()))
	}
	require.ElementsMatch(t, events, column(t, "Events"))

	for heading, values := range map[string]map[int32]string{
		"End reasons": runnelv1.EndReason_name, "Notices": runnelv1.NoticeKind_name,
		"Tool calls": runnelv1.ToolCallState_name,
	} {
		var names []string
		for number, name := range values {
			if number != 0 {
				names = append(names, strings.TrimPrefix(name, strings.TrimSuffix(values[0], "UNSPECIFIED")))
			}
		}
		require.ElementsMatch(t, names, column(t, heading), heading)
	}
}

func TestAPIPageListsEveryErrorReason(t *testing.T) {
	t.Parallel()
	// In the service's source, a reason always follows its kind.
	refusal := regexp.MustCompile(`(?:Errorf\(|Kind: +)(?:service\.)?(\w+),\s*(?:Reason: +)?"([A-Z_]+)"`)
	wordStart := regexp.MustCompile(`\B[A-Z]`)
	page := read(t, apiPage)
	var reasons []string
	for _, pattern := range []string{"internal/service/*.go", "internal/service/auth/*.go", "api/*.go"} {
		files, err := fs.Glob(os.DirFS(testkit.Root()), pattern)
		require.NoError(t, err)
		for _, file := range files {
			if strings.HasSuffix(file, "_test.go") {
				continue
			}
			for _, match := range refusal.FindAllStringSubmatch(read(t, file), -1) {
				reasons = append(reasons, match[2])
				code := strings.ToUpper(wordStart.ReplaceAllString(match[1], "_$0"))
				if row := fmt.Sprintf("| `%s` | `%s` |", match[2], code); !strings.Contains(page, row) {
					t.Errorf("%s needs the row %s", file, row)
				}
			}
		}
	}
	slices.Sort(reasons)
	require.ElementsMatch(t, slices.Compact(reasons), column(t, "Errors"))
}

func TestServiceConfigRetriesOnlyWhatIsSafe(t *testing.T) {
	t.Parallel()
	text := read(t, "proto/service_config.json")
	conn, err := grpc.NewClient("passthrough:unused", grpc.WithDefaultServiceConfig(text),
		grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err, "gRPC checks the format")
	require.NoError(t, conn.Close())

	var config struct {
		MethodConfig []struct {
			Name        []struct{ Service, Method string }
			RetryPolicy struct{ RetryableStatusCodes []string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(text), &config))
	var safe, retried []string
	for _, entry := range config.MethodConfig {
		require.Equal(t, []string{"UNAVAILABLE"}, entry.RetryPolicy.RetryableStatusCodes)
		for _, name := range entry.Name {
			retried = append(retried, name.Service+"."+name.Method)
		}
	}
	for _, method := range methods(t) {
		options := method.Options().(*descriptorpb.MethodOptions)
		if options.GetIdempotencyLevel() != descriptorpb.MethodOptions_IDEMPOTENCY_UNKNOWN {
			safe = append(safe, string(method.FullName()))
		}
	}
	require.ElementsMatch(t, safe, retried)
	require.NotContains(t, retried, "runnel.v1.RunService.CreateRun", "it is safe only with a request_id")
}
