package web_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyAnInterruptedUploadKeepsItsRequestID(t *testing.T) {
	t.Parallel()
	s := start(t, support, "")
	const first = `{"spec":{"run":{"agent":"support-agent"},"request_id":%q,"item_count":5},"items":[{"input":%q}]}`
	for name, c := range map[string]struct {
		rest string
		// These are the statuses of the upload, and of another one with the same request ID and a different item.
		status, nextStatus int
	}{
		"unknown-field": {`{"itemz":[]}`, 400, 200},
		"wrong-type":    {`{"items":1}`, 400, 200},
		"not-json":      {`{"items":]`, 400, 200},
		"too-large":     {strings.Repeat(" ", 18<<20) + `{}`, 413, 200},
		"cut-short":     {`{"items":[{"input":`, 400, 409},
	} {
		t.Run(name, func(t *testing.T) {
			refusal := s.call(t, c.status, "POST /v1/batches", fmt.Sprintf(first, name, "x")+c.rest)
			require.Contains(t, refusal.Get("error.message").Str, "body: ")
			s.call(t, c.nextStatus, "POST /v1/batches", fmt.Sprintf(first, name, "y"))
		})
	}
}
