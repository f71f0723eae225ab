package mcppool_test

import (
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/mcppool"
)

var results = map[string]mcppool.Result{
	`{"content":[{"type":"text","text":"a\n\ud83d\ude00"}],"isError":true}`: {
		Text:    "a\n😀",
		IsError: true,
		Plain:   true,
	},
	`{"content":[],"resultType":"complete","structuredContent":null}`: {
		Plain: true,
	},
	`{"content":[{"type":"text","text":"a"},{"type":"text","text":"b"}]}`: {
		Text: "a\nb",
	},
	`{"content":[{"type":"text","text":"a","annotations":{"priority":1}}]}`: {
		Text: "a",
	},
	`{"content":[{"type":"text","text":"a"}],"_meta":{"k":1}}`: {
		Text: "a",
	},
	`{"content":[{"type":"text","text":"a"}],"structuredContent":{"n":1}}`: {
		Text: "a",
	},
	`{"structuredContent":{"id":9007199254740993}}`: {
		Text: `{"id":9007199254740993}`,
	},
	`{"content":[{"type":"hologram"},{"type":"text","text":"a"}]}`: {
		Text: "[unreadable content of type \"hologram\"]\na",
	},
	`{"content":[{"type":"resource_link","uri":"file:///a","name":"A"}]}`: {
		Text: "[resource link file:///a] A",
	},
	`{"content":[{"type":"image","mimeType":"image/png","data":"!"}]}`: {
		Text: `[unreadable content of type "image/png": not base64]`,
	},
	`{"content":"not a list"}`: {
		Text: "not a list",
	},
	`{"content":[{"type":"image","mimeType":"image/png","data":"aGk="}]}`: {
		Media: []mcppool.Media{{Type: "image/png", Data: []byte("hi")}},
	},
	`{"content":[{"type":"audio","mimeType":"audio/wav","data":"aGk"}]}`: {
		Media: []mcppool.Media{{Type: "audio/wav", Data: []byte("hi")}},
	},
	`{"content":[{"type":"resource","resource":{"uri":"x:1","blob":"aGk="}}]}`: {
		Media: []mcppool.Media{{Type: "application/octet-stream", Name: "x:1", Data: []byte("hi")}},
	},
	`{"content":[{"type":"text","text":"got"},{"type":"resource","resource":{"uri":"x:1","text":"body"}}]}`: {
		Text: "got\n[resource x:1]\nbody",
	},
	`{"resultType":"input_required","requestState":"s",` +
		`"inputRequests":{"q":{"method":"m","params":{"message":"?"}}}}`: {
		InputRequired: &mcppool.InputRequired{
			State:    "s",
			Requests: []mcppool.InputRequest{{ID: "q", Method: "m", Message: "?", Params: []byte(`{"message":"?"}`)}},
		},
	},
}

func TestParseResult(t *testing.T) {
	t.Parallel()
	for raw, want := range results {
		got, err := mcppool.ParseResult([]byte(raw))
		require.NoError(t, err, raw)
		want.Raw = []byte(raw)
		require.Equal(t, want, *got, raw)
	}
	for _, raw := range []string{``, `null`, `[]`, `{"content":`, `{"resultType":"task"}`} {
		_, err := mcppool.ParseResult([]byte(raw))
		require.Error(t, err, raw)
	}
}

func TestLargeResultArrivesWhole(t *testing.T) {
	t.Parallel()
	for _, s := range []mcppool.Server{child("server"), remote(t, "", newHTTPHandler())} {
		require.Len(t, text(t, connect(t, s), "big", `{"bytes":5242880}`), 5<<20)
	}
}

// Whatever a server sends, the result is valid UTF-8 and reads the same when stored.
func FuzzParseResult(f *testing.F) {
	for raw := range results {
		f.Add([]byte(raw))
	}
	f.Add([]byte("{\"content\":[{\"type\":\"text\",\"text\":\"\xe2\x4d \\ud83d\"}]}"))
	f.Fuzz(func(t *testing.T, raw []byte) {
		result, err := mcppool.ParseResult(raw)
		if err != nil {
			return
		}
		require.True(t, utf8.Valid(result.Raw) && utf8.ValidString(result.Text))
		text, _ := result.WithData()
		require.True(t, utf8.ValidString(text))
		again, err := mcppool.ParseResult(result.Raw)
		require.NoError(t, err)
		require.Equal(t, result, again)
	})
}
