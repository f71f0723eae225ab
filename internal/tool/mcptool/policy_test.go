package mcptool

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/fleet/outage"
	"github.com/runnel-dev/runnel/mcppool"
)

func TestWhatFollowsASendingWithoutAResult(t *testing.T) {
	t.Parallel()
	const write, read = agent.RepeatNever, agent.RepeatFreely
	status := func(code int) error { return &mcppool.StatusError{Code: code} }
	notSent := func(err error) error { return errors.Join(mcppool.ErrNotSent, err) }
	for _, test := range []struct {
		err    error
		repeat agent.Repeat
		inARow int
		blame  outage.Blame
		want   action
	}{
		{notSent(mcppool.ErrBadCall), read, 1, outage.Unclear, failAsMisconfigured},

		// A call that did not run can always be sent again.
		{notSent(io.EOF), write, 100, outage.Unclear, resend},
		{notSent(status(429)), write, 100, outage.Unclear, resend},
		{notSent(status(403)), write, 100, outage.Down, resend},
		{notSent(status(403)), write, 2, outage.OwnFault, resend},
		{notSent(status(403)), write, 3, outage.OwnFault, failAsUnavailable},
		{notSent(status(422)), write, 1, outage.Unclear, resend},
		{notSent(status(422)), write, 2, outage.Unclear, reportRefusal},

		// A write that may have run is never sent again.
		{io.EOF, write, 1, outage.Unclear, reportUnknown},
		{status(503), write, 1, outage.Down, reportUnknown},

		// A repeatable call is, until the fault seems to be its own.
		{io.EOF, read, 2, outage.Unclear, resend},
		{io.EOF, agent.RepeatWithOperationID, 2, outage.Unclear, resend},
		{io.EOF, read, 3, outage.Unclear, reportUnknown},
		{status(503), read, 100, outage.Unclear, resend},
		{status(500), read, 100, outage.Down, resend},
		{status(500), read, 6, outage.Unclear, resend},
		{status(500), read, 7, outage.Unclear, reportUnknown},
		{status(503), read, 3, outage.OwnFault, reportUnknown},
		{mcppool.ErrTimeout, read, 1, outage.Unclear, reportUnknown},
		{mcppool.ErrTooLarge, read, 1, outage.Unclear, reportUnknown},
		{&mcppool.RPCError{Code: requestTimedOut}, read, 1, outage.Unclear, reportUnknown},
	} {
		m := miss{kind: classify(test.err), inARow: test.inARow, repeat: test.repeat, blame: test.blame}
		m.status, _ = errors.AsType[*mcppool.StatusError](test.err)
		require.Equal(t, test.want, decide(m), fmt.Sprintf("%+v", test))
	}
}
