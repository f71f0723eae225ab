package mcptool

import (
	"context"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/mcppool"
)

// Omission is an optional server that a run starts without, because it is down.
type Omission struct {
	Server string
	Why    string
}

// Connect leases the servers that a new run needs, in parallel. It waits for a required server for
// as long as patience, or without limit if that is 0. It returns the optional servers that are down.
func (s *Servers) Connect(ctx context.Context, servers []*mcppool.Server, patience time.Duration) ([]Omission, error) {
	var required []string
	for _, server := range servers {
		if !server.Optional {
			required = append(required, server.Name)
		}
	}

	// The first server that the run cannot do without ends the wait for the others.
	waiting, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	errs := make([]error, len(servers))
	connect := func(i int) {
		wait := serverWait{servers: s, server: servers[i], required: required, patience: patience}
		errs[i] = s.connect(waiting, &wait)
		if errs[i] != nil && !canDoWithout(errs[i]) {
			stop(errs[i])
		}
	}
	var others sync.WaitGroup
	for i := range servers {
		if i == len(servers)-1 {
			connect(i) // most agents have one server, which then needs no goroutine
		} else {
			others.Go(func() { connect(i) })
		}
	}
	others.Wait()

	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err := context.Cause(waiting); err != nil {
		return nil, withoutServer(err)
	}
	var omissions []Omission
	for i, err := range errs {
		if err != nil {
			omissions = append(omissions, Omission{servers[i].Name, s.shared.Redactor.String(err.Error())})
		}
	}
	return omissions, nil
}

func (s *Servers) connect(ctx context.Context, wait *serverWait) error {
	wait.delay = s.host.NewDelay()
	defer wait.delay.End()
	defer wait.close()
	return wait.during(ctx, func(ctx context.Context) error {
		_, err := s.Acquire(ctx, wait.server.Name, wait.server.Name)
		return err
	})
}
