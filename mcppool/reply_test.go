package mcppool_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/mcppool"
)

// A large JSON reply is read by other code than a small one, and must have the same outcome.
func TestAReplysSizeDoesNotChangeItsOutcome(t *testing.T) {
	t.Parallel()
	const result = `{"content":[{"type":"text","text":"a\n\u00e9"}],"n":9007199254740993}`
	deep := strings.Repeat("[", 8<<20)
	for name, test := range map[string]struct{ reply, wantErr string }{
		"a result":           {reply: `{"jsonrpc":"2.0","id":$ID,$SPACE"result":` + result + `}`},
		"the ID last":        {reply: `$SPACE{"result":` + result + `,"jsonrpc":"2.0","id":$ID}` + "\n"},
		"an unknown member":  {reply: `{"id":$ID,$SPACE"result":` + result + `,"more":1}`},
		"text after the end": {reply: `{"id":$ID,$SPACE"result":` + result + `} bye`},
		"an error as well":   {`{"id":$ID,$SPACE"result":{},"error":{"code":1,"message":"no"}}`, "JSON-RPC error 1"},
		"no ID":              {`{"jsonrpc":"2.0",$SPACE"result":{}}`, "should contain RPC id"},
		"no object":          {`{"id":$ID,$SPACE"result":[]}`, "not a JSON object"},
		"invalid JSON":       {`{"id":$ID,$SPACE"result":{"a":nope}}`, "invalid character"},
		"cut short":          {`{"id":$ID,$SPACE"result":{"a":`, "unexpected EOF"},
		"nested without end": {`{"id":$ID,$SPACE"result":{"a":` + deep, "exceeded max depth"},
	} {
		for _, space := range []string{"", strings.Repeat(" ", 1500), strings.Repeat(" ", 20<<10)} {
			s := remote(t, legacy, intercept(func(w http.ResponseWriter, _ *http.Request, id string) {
				w.Header().Set("Content-Type", "application/json")
				_, _ = io.WriteString(w, strings.NewReplacer("$ID", id, "$SPACE", space).Replace(test.reply))
			}))
			got, err := connect(t, s).Call(t.Context(), mcppool.Call{Tool: "write"})
			if test.wantErr != "" {
				require.ErrorContains(t, err, test.wantErr, name)
				continue
			}
			require.NoError(t, err, name)
			require.Equal(t, result, string(got.Raw), name)
			require.Equal(t, "a\né", got.Text, name)
		}
	}
}
