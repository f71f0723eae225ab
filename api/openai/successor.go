package openai

import (
	"context"
	"time"

	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// A successor is a run that goes on from the results of another's functions, with other settings. A transcript does not
// name it until it hands out a call or tells of a wait, so it has its predecessor's ID as a label. A run has only one,
// and both are for the same user, so that the label always leads to it.

const (
	predecessorLabel = "openai.predecessor"
	// clockSkew is how far the clocks of two processes may differ.
	clockSkew = time.Hour
)

var errAlreadyContinued = refuse(service.AlreadyExists, "ALREADY_CONTINUED", "input",
	"another request has already started a run from the results of this run's calls; send a new message")

// openSuccessor starts the run that takes over from another, or finds it if the same request has started it.
func (x *exchange) openSuccessor(ctx context.Context, r *request, predecessor *runnelv1.Run) (*source, error) {
	r.note.Predecessor = predecessor.GetId()
	r.user = predecessor.GetUser() // the request need not name the user again
	// The request ID finds an earlier try's run. Labels that count the tries would make each a different request.
	r.repeat.resend = service.Resend{}
	refuseAnother := func() (*runnelv1.CreateRunRequest, error) { return nil, errAlreadyContinued }
	return x.openNewRun(ctx, r, digest("successor", predecessor.GetId()), refuseAnother)
}

// successorOf returns the ID of a run's successor, or "".
func (x *exchange) successorOf(ctx context.Context, run *runnelv1.Run) (string, error) {
	if run.GetEndTime() == nil { // a successor ends its predecessor first
		return "", nil
	}
	// This is the one search by label that needs only the scope run.
	return x.Service.MatchResend(ctx, x.principal, service.Resend{
		User:     run.GetUser(),
		Label:    predecessorLabel,
		Digest:   run.GetId(),
		Number:   1,
		Within:   time.Since(run.GetCreateTime().AsTime()) + clockSkew,
		OnlyLook: true,
	})
}
