package client

import (
	"context"
	"math/rand/v2"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/runnel-dev/runnel/internal/base/sleep"
)

// Reason returns the reason that a frontend gave for an error, such as "SESSION_BUSY". It is
// empty if the error did not come from a frontend.
func Reason(err error) string {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info.GetReason()
		}
	}
	return ""
}

// Unavailable reports whether an error is an outage of the frontend, its store or the network.
func Unavailable(err error) bool { return status.Code(err) == codes.Unavailable }

// CutOff reports whether an error ended a call although its run or batch goes on: an outage, or a
// credential that is no longer good.
func CutOff(err error) bool {
	return Unavailable(err) || status.Code(err) == codes.Unauthenticated || status.Code(err) == codes.PermissionDenied
}

// Link is a client that rides out outages. A server that it has never reached is no outage, so a
// wrong address fails at once.
type Link struct {
	*Client
	// Patience is how long one outage may last.
	Patience time.Duration
	// OnOutage, if set, is told when one begins.
	OnOutage func()
	// Reached is true once a request may have arrived.
	Reached bool

	down time.Time // when the current outage began
}

// Heard notes an answer from the server, which ends an outage.
func (l *Link) Heard() { l.Reached, l.down = true, time.Time{} }

// Persist repeats a call, which must be safe to repeat, until it gets through or the outage has
// lasted too long.
func (l *Link) Persist(ctx context.Context, call func() error) error {
	for failures := 0; ; failures++ {
		err := call()
		switch {
		case err == nil:
			l.Heard()
			return nil
		case !Unavailable(err) || !l.Reached:
			return err
		case l.down.IsZero():
			l.down, failures = time.Now(), 0
			if l.OnOutage != nil {
				l.OnOutage()
			}
		case time.Since(l.down) > l.Patience:
			return err
		}
		// The jitter spreads out the clients that lost a frontend together.
		longest := 50 * time.Millisecond << min(failures, 4)
		if err := sleep.For(ctx, longest/2+rand.N(longest/2)); err != nil {
			return err
		}
	}
}
