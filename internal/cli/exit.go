package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/runnel-dev/runnel/internal/cli/client"
	"github.com/runnel-dev/runnel/internal/config/document"
)

// The exit codes, which docs/cli.md lists.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitUnreachable = 3
	exitDenied      = 4
	exitCancelled   = 5
	exitInterrupted = 130
)

// exitError ends the command with a code of its own. Without a cause it prints nothing.
type exitError struct {
	code  int
	cause error
}

func (e *exitError) Error() string {
	if e.cause == nil {
		return ""
	}
	return e.cause.Error()
}

func (e *exitError) Unwrap() error { return e.cause }

// exitWith gives an error, which may be nil, an exit code.
func exitWith(code int, cause error) error { return &exitError{code, cause} }

// usagef is an error in the command line.
func usagef(format string, args ...any) error {
	return exitWith(exitUsage, fmt.Errorf(format, args...))
}

// started tells a command's own errors from those that cobra finds in the command line.
var started bool

// checkUsage makes every mistake in a command line an error. Left alone, cobra answers an
// unknown subcommand with help and success.
func checkUsage(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		checkUsage(sub)
	}
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			started = true
			if err := refuseEmptyFlags(cmd); err != nil {
				return err
			}
			return run(cmd, args)
		}
	} else if cmd.HasParent() && !cmd.Runnable() {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			var names []string
			for _, sub := range cmd.Commands() {
				names = append(names, sub.Name())
			}
			return usagef("unknown command %q (%s)", args[0], document.Hint(args[0], names))
		}
	}
}

// report prints a command's error and returns its exit code.
func report(ctx context.Context, cmd *cobra.Command, err error) int {
	if err == nil {
		err = stdout.Err()
		if err == nil {
			return 0
		}
		started = true
	}
	code, message := exitFailed, err.Error()
	var refusal interface{ GRPCStatus() *status.Status }
	if errors.As(err, &refusal) {
		var plain string
		code, plain = explain(refusal.GRPCStatus())
		message = strings.Replace(message, refusal.GRPCStatus().Err().Error(), plain, 1)
	}
	if exit, ok := errors.AsType[*exitError](err); ok {
		code = exit.code
	} else if !started {
		code = exitUsage
	} else if ctx.Err() != nil {
		return exitInterrupted
	}
	if message != "" {
		stderr.Paint(red, "runnel: ")
		stderr.Printf("%s\n", strings.TrimSpace(message))
	}
	if code == exitUsage {
		stderr.Paint(dim, "See `%s --help`.\n", cmd.CommandPath())
	}
	return code
}

// explain puts a gRPC status in a user's words.
func explain(s *status.Status) (code int, message string) {
	switch s.Code() {
	case codes.Unavailable:
		if client.Reason(s.Err()) != "" {
			return exitUnreachable, s.Message()
		}
		cause := strings.TrimSuffix(strings.TrimPrefix(s.Message(), `connection error: desc = "`), `"`)
		cause = strings.TrimPrefix(strings.TrimPrefix(cause, "transport: "), "Error while dialing: ")
		hint := "Start one with `runnel serve`, or name another with --server."
		if strings.Contains(cause, "preface") || strings.Contains(cause, "tls:") ||
			strings.Contains(cause, "handshake") {
			hint = "Check that this is the gRPC port, and that the --tls flags match the server's settings."
		}
		return exitUnreachable, fmt.Sprintf("cannot reach a server at %s: %s\n%s", serverAddress(), cause, hint)
	case codes.Unauthenticated:
		if connection.Cert != "" && os.Getenv("RUNNEL_API_KEY") == "" {
			return exitDenied, s.Message() +
				"\nGive --tls-cert a certificate that this server accepts, or set RUNNEL_API_KEY."
		}
		return exitDenied, s.Message() + "\nSet RUNNEL_API_KEY to a key that this server knows."
	case codes.PermissionDenied:
		return exitDenied, s.Message()
	}
	return exitFailed, s.Message()
}
