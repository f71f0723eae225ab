package client

import (
	"context"
	"math/rand/v2"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/runnel-dev/runnel/internal/sleep"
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

// Retry repeats call for as long as it fails with UNAVAILABLE and ctx lasts. The call must be safe
// to repeat. Use it once the server has answered, so that a wrong address still fails at once.
func Retry(ctx context.Context, call func() error) error {
	for failures := 0; ; failures++ {
		if err := call(); !Unavailable(err) {
			return err
		}
		if err := pause(ctx, failures); err != nil {
			return err
		}
	}
}

// pause spreads out the clients that lost a frontend together.
func pause(ctx context.Context, failures int) error {
	longest := 50 * time.Millisecond << min(failures, 4)
	return sleep.For(ctx, longest/2+rand.N(longest/2))
}
