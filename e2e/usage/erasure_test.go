package usage_test

import (
	"context"
	"database/sql"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/historytest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// keysThatMention returns the keys of Redis whose name or content has a text.
func keysThatMention(ctx context.Context, client *redis.Client, text string) (keys []string) {
	for _, key := range client.Keys(ctx, "*").Val() {
		if strings.Contains(key, text) || strings.Contains(client.Dump(ctx, key).Val(), text) {
			keys = append(keys, key)
		}
	}
	return keys
}

// tablesThatMention returns the tables of a history that have a text in any column.
func tablesThatMention(t *testing.T, url, text string) (tables []string) {
	driver, list := "pgx", `SELECT tablename FROM pg_tables WHERE schemaname = current_schema`
	if path, ok := strings.CutPrefix(url, "sqlite:"); ok {
		driver, list = "sqlite", `SELECT name FROM sqlite_schema WHERE type = 'table'`
		url = path + "?_pragma=busy_timeout(30000)"
	}
	db, err := sql.Open(driver, url)
	require.NoError(t, err)
	defer db.Close()
	for _, table := range cellsOf(t, db, list) {
		cells := cellsOf(t, db, `SELECT * FROM `+table)
		if slices.ContainsFunc(cells, func(cell string) bool { return strings.Contains(cell, text) }) {
			tables = append(tables, table)
		}
	}
	return tables
}

func cellsOf(t *testing.T, db *sql.DB, query string) (cells []string) {
	rows, err := db.QueryContext(t.Context(), query)
	require.NoError(t, err)
	defer rows.Close()
	columns, err := rows.Columns()
	require.NoError(t, err)
	for rows.Next() {
		row := make([]any, len(columns))
		for i := range row {
			row[i] = new(sql.NullString)
		}
		require.NoError(t, rows.Scan(row...))
		for _, cell := range row {
			cells = append(cells, cell.(*sql.NullString).String)
		}
	}
	require.NoError(t, rows.Err())
	return cells
}

func submitBatchFor(t *testing.T, service *apptest.Service, user string, run *runnelv1.CreateRunRequest) string {
	upload, err := service.CreateBatch(t.Context())
	require.NoError(t, err)
	run.Agent = "a"
	run.User = user
	spec := &runnelv1.BatchSpec{Run: run, ItemCount: 2}
	items := []*runnelv1.BatchItem{{Input: "I am " + user}, {Input: "So am I"}}
	require.NoError(t, upload.Send(&runnelv1.CreateBatchRequest{Spec: spec, Items: items}))
	batch, err := upload.CloseAndRecv()
	require.NoError(t, err)
	return batch.GetId()
}

func TestErasingAUserLeavesOnlyAnonymousTotals(t *testing.T) {
	t.Parallel()
	for name, historyURL := range map[string]func(testing.TB) string{
		"redis":    func(testing.TB) string { return "" },
		"sqlite":   historytest.SQLite,
		"postgres": historytest.PostgresURL,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx := t.Context()
			const user = "ann@example.com"
			model := modeltest.Start(t, modeltest.Sequence(modeltest.Say("done")))
			refusing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(http.StatusServiceUnavailable)
			}))
			t.Cleanup(refusing.Close)
			server := redistest.Start(t, "--rdbcompression", "no")
			settings := configFor(model, "openai-chat") + fmt.Sprintf(
				"webhooks: {down: {url: %q, secret: whsec_%s}}\n",
				refusing.URL, strings.Repeat("AAAA", 8))
			opts := app.Options{Redis: server.URL(), History: historyURL(t)}
			service := apptest.Start(t, settings+"store: {partitions: 3, move_after: 0s}", opts)

			finishWork := func(user, suffix string) {
				request := runFor(user)
				request.RequestId = user + suffix
				service.Do(t, request)
				request = runFor(user)
				request.SessionId = user + suffix
				service.Do(t, request)
				id := submitBatchFor(t, service, user, new(runnelv1.CreateRunRequest))
				testkit.Eventually(t, "the batch ends", func() bool {
					batch, err := service.GetBatch(ctx, &runnelv1.GetBatchRequest{BatchId: id})
					return err == nil && batch.GetEndTime() != nil
				})
			}
			finishWork(user, "-moved")
			finishWork(user+".au", "")
			testkit.Eventually(t, "everything moves", func() bool {
				return opts.History == "" || len(server.Client().Keys(ctx, "*}:run:*").Val()) == 0
			})
			require.NoError(t, service.Reload(apptest.Config(t, settings+"store: {partitions: 3, move_after: 1h}")))
			finishWork(user, "-recent")

			stall := modeltest.Start(t, func(ctx context.Context, _ modeltest.Conversation) modeltest.Reply {
				<-ctx.Done()
				return modeltest.Say("late")
			})
			stalled := strings.Replace(settings, model.URL, stall.URL, 1)
			require.NoError(t, service.Reload(apptest.Config(t, stalled+"store: {partitions: 3, move_after: 1h}")))
			open := runFor(user)
			open.SessionId = user + "-moved"
			service.Begin(t, open)
			service.Begin(t, proto.CloneOf(open))
			submitBatchFor(t, service, user, new(runnelv1.CreateRunRequest))
			testkit.Eventually(t, "the open work starts", func() bool { return len(stall.Requests()) == 3 })
			before := total(t, service)
			// A store of format 1 may have the outbox of an endpoint that no worker of this release has known.
			outbox := server.Client().Keys(ctx, "*}:outbox:down").Val()[0]
			require.NoError(t, server.Client().Copy(ctx, outbox, outbox+"-long-gone", 0, false).Err())
			meta := strings.TrimSuffix(outbox, "outbox:down") + "meta"
			require.NoError(t, server.Client().HDel(ctx, meta, "outboxes_found").Err())

			for range 2 {
				_, err := service.EraseUser(ctx, &runnelv1.EraseUserRequest{User: user})
				require.NoError(t, err)
			}
			runs, err := service.ListRuns(ctx, new(runnelv1.ListRunsRequest))
			require.NoError(t, err)
			require.Len(t, runs.GetRuns(), 4)
			for _, run := range runs.GetRuns() {
				require.Equal(t, user+".au", run.GetUser())
			}
			sessions, err := service.ListSessions(ctx, new(runnelv1.ListSessionsRequest))
			require.NoError(t, err)
			require.Len(t, sessions.GetSessions(), 1)
			batches, err := service.ListBatches(ctx, new(runnelv1.ListBatchesRequest))
			require.NoError(t, err)
			require.Len(t, batches.GetBatches(), 1)
			request := &runnelv1.GetUsageRequest{FirstDay: "2000-01-01", GroupBy: []string{"user"}}
			byUser, err := service.GetUsage(ctx, request)
			require.NoError(t, err)
			require.Len(t, byUser.GetRows(), 2)
			require.Empty(t, byUser.GetRows()[0].GetUser())
			require.GreaterOrEqual(t, total(t, service).GetModelCalls(), before.GetModelCalls())

			// The other user's webhooks are still unsent when their endpoint is removed.
			withoutWebhooks := configFor(model, "openai-chat") + "store: {partitions: 3}"
			require.NoError(t, service.Reload(apptest.Config(t, withoutWebhooks)))
			if opts.History != "" {
				require.NotEmpty(t, tablesThatMention(t, opts.History, user))
			}
			_, err = service.EraseUser(ctx, &runnelv1.EraseUserRequest{User: user + ".au"})
			require.NoError(t, err)
			require.Empty(t, keysThatMention(ctx, server.Client(), user))
			if opts.History != "" {
				require.Empty(t, tablesThatMention(t, opts.History, user))
			}
		})
	}
}
