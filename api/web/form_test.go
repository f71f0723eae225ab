package web_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/testkit"
)

func (s *service) curl(t *testing.T, args ...string) []byte {
	t.Helper()
	args = append([]string{"-q", "-sS", "--noproxy", "*", "-N", s.url + "/agents/support-agent/runs"}, args...)
	output, err := exec.CommandContext(t.Context(), testkit.Need(t, "curl"), args...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return output
}

func TestCurlCarriesOnAConversation(t *testing.T) {
	t.Parallel()
	s := start(t, support, "")
	tools := func(message string) (names []string) {
		events := readEvents(t,
			bytes.NewReader(s.curl(t, "-F", "message="+message, "-F", "session_id=desk", "-F", "stream=true")))
		require.Equal(t, "RUN_STATE_SUCCEEDED", last(events).get("run_finished.state"))
		for _, event := range events {
			if event.get("tool_call_finished.state") == "TOOL_CALL_STATE_SUCCEEDED" {
				names = append(names, event.get("tool_call_finished.name"))
			}
		}
		return names
	}
	require.Equal(t, []string{"support__get_ticket", "support__get_order"}, tools("When does the order of T-100 come?"))
	require.Equal(t, []string{"support__save_note"}, tools("Add a note with operation_id=note-1, ticket_id=T-100."))
	require.Len(t, s.desk.Notes(), 1)
	require.Contains(t, string(s.model.Requests()[3].Body), "When does the order", "the second run sees the first")
}

func TestCurlAttachesFilesAndWaits(t *testing.T) {
	t.Parallel()
	s := start(t, support, "")
	file := filepath.Join(t.TempDir(), "letter.unknown")
	require.NoError(t, os.WriteFile(file, []byte("My parcel is late."), 0o600))
	reply := s.curl(t, "-F", "message=When?", "-F", "stream=false", "-F", "user_id=u-1", "-F", "files=@"+file)
	run := gjson.ParseBytes(reply)
	require.Equal(t, "RUN_STATE_SUCCEEDED", run.Get("state").Str, run.Raw)
	require.Equal(t, "u-1", run.Get("user").Str)
	require.Contains(t, string(s.model.Requests()[0].Body), "My parcel is late.")
}

func TestForm(t *testing.T) {
	t.Parallel()
	s := start(t, support, "")
	const post = "POST /agents/support-agent/runs"
	const encoded = "application/x-www-form-urlencoded"
	const background = "message=When%3F&background=true&request_id=r"
	id := s.call(t, 202, post, background, "Content-Type", encoded).Get("id").Str
	require.Equal(t, "/v1/runs/"+id, s.open(t, post, background, "Content-Type", encoded).Header.Get("Location"))
	require.Equal(t, id, last(s.events(t, post, "message=When%3F&request_id=r", "Content-Type", encoded)).get("run_id"))

	for body, field := range map[string]string{
		"session_id=s":           "message",
		"message=a&sesion_id=s":  "sesion_id",
		"message=a&message=b":    "message",
		"message=a&stream=maybe": "stream",
		"message=a&files=x.txt":  "files",
		"message=%ff":            "message",
		"message=%zz":            "body",
	} {
		require.Equal(t, field, s.call(t, 400, post, body, "Content-Type", encoded).Get("error.field").Str, body)
	}
	const multipart = "multipart/form-data; boundary=b"
	const part = "--b\r\nContent-Disposition: form-data; name=message\r\n\r\n"
	s.call(t, 400, post, part+"cut short", "Content-Type", multipart)
	s.call(t, 413, post, part+strings.Repeat("x", 16<<20)+"\r\n--b--\r\n", "Content-Type", multipart)
	s.call(t, 415, post, `{"message":"a"}`, "Content-Type", "application/json")
	s.call(t, 404, "POST /agents/nobody/runs", "message=a", "Content-Type", encoded)
	require.EqualValues(t, 1, s.call(t, 200, "GET /v1/runs", "").Get("runs.#").Int())
}
