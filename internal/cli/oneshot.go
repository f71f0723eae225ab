package cli

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/cli/client"
	"github.com/runnel-dev/runnel/internal/config"
)

// oneShotPatience is short because someone is waiting at the command, and can simply run it again.
const oneShotPatience = time.Minute

// runOnce carries out a run on a whole service that only this process can reach.
func runOnce(ctx context.Context, path string, choice config.Choice, f *following) error {
	cfg, err := loadOptional(path)
	if err != nil {
		return err
	}
	cfg, definition, err := cfg.OneShot(choice)
	if err != nil {
		return err
	}
	// Said now, a missing key saves starting the MCP servers. One working fallback is enough to try.
	if problems := modelProblems(cfg, definition); len(problems) > 0 && !slices.Contains(problems, nil) {
		return problems[0]
	}
	// The user is the operator here, so these flags may raise the agent's limits too.
	f.Request.Agent, f.private = definition.Name, true
	if steps := f.Request.GetMaxSteps(); steps > 0 {
		definition.MaxSteps = int(steps)
	}
	if timeout := f.Request.GetTimeout().AsDuration(); timeout > 0 {
		definition.Timeout = timeout
	}
	definition.Patience = cmp.Or(definition.Patience, oneShotPatience)

	listener := bufconn.Listen(64 << 10)
	opts := app.Options{Redis: app.Memory, Listener: listener, Version: buildVersion()}
	if f.trace {
		opts.Logs = logHandler("warn", "text")
	}
	service, err := app.Start(ctx, cfg, opts)
	if err != nil {
		return err
	}
	c, err := client.Dial(client.Options{Address: client.DefaultAddress},
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return listener.DialContext(ctx)
		}))
	if err == nil {
		f.prepare(c)
		err = errors.Join(f.follow(ctx), c.Close())
	}
	return errors.Join(err, stopNow(service))
}

// stopNow stops a service whose runs nobody will take over, without waiting for their calls.
func stopNow(service interface{ Stop(context.Context) error }) error {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	if err := service.Stop(ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// modelProblems has an entry for each model that an agent can call: why it cannot work, or nil.
func modelProblems(cfg *config.Config, definition *agent.Definition) (problems []error) {
	for _, ref := range config.ModelsOf(definition) {
		provider, _, _ := strings.Cut(ref, "/")
		problems = append(problems, cfg.Providers[provider].Check())
	}
	return problems
}
