//go:build interop

package web_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/service/auth"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
)

// rowStories is the model of testdata/console/batches.mjs, which picks one by the first word of a row's input.
func rowStories(mended *atomic.Bool) modeltest.Script {
	return func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
		switch word, _, _ := strings.Cut(c.Input(), " "); {
		case word == "Fail" && !mended.Load():
			return modeltest.Fail(400, "The request was <b>not</b> understood.")
		case word == "Delay":
			return modeltest.Fail(503, "The model is overloaded.")
		case word == "Save":
			return support(ctx, c)
		case word == "Costly":
			reply := support(ctx, c)
			reply.Usage = model.Usage{Input: 95_000, Output: 1000} // 30 cents
			return reply
		}
		return repeatInput(ctx, c)
	}
}

func TestInteropConsoleBatches(t *testing.T) {
	t.Parallel()
	key, keys := withKey("admin")
	ann, annHash := auth.NewKey()
	reader, readerHash := auth.NewKey()
	others := fmt.Sprintf("api_keys: [{name: ann, hash: %q, scopes: [run, read], user: ann}, "+
		"{name: reader, hash: %q, scopes: [read]}, ", annHash, readerHash)
	const monthly = "monthly_budgets: {default: {users: {thrifty: {tokens: 1000}}}}\n"
	var mended atomic.Bool
	store := redistest.Start(t).URL()
	s := startWith(t, rowStories(&mended), monthly+strings.Replace(keys, "api_keys: [", others, 1),
		app.Options{Role: app.API, Redis: store})
	worker := apptest.Start(t, s.yaml, app.Options{Role: app.Worker, Redis: store})
	s.browse(t, "batches", key, controls{
		"mend":        func() { mended.Store(true) },
		"stop-worker": func() { assert.NoError(t, worker.Stop(t.Context())) },
	}, "ANN="+ann, "READER="+reader)
}

func TestInteropConsoleNewBatch(t *testing.T) {
	t.Parallel()
	workbook := filepath.Join(t.TempDir(), "shop.xlsx")
	require.NoError(t, os.WriteFile(workbook, []byte(shopWorkbook(t)), 0o600))
	key, yaml := withKey("admin")
	start(t, repeatInput, yaml).browse(t, "new-batch", key, nil, "WORKBOOK="+workbook)
}
