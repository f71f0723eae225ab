package cli

import (
	"encoding/json"
	"log/slog"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/cli/terminal"
)

// notice tells the user, on standard error, something that is not the command's result.
func (inv *invocation) notice(format string, args ...any) {
	inv.stderr.Paint(terminal.Yellow, format+"\n", args...)
}

// hintLater says what the command is waiting for, unless the returned function is called within a few seconds.
func (inv *invocation) hintLater(hint string) (cancel func()) {
	timer := time.AfterFunc(3*time.Second, func() { inv.notice("%s", hint) })
	return func() { timer.Stop() }
}

// printJSON prints a value on one line. Messages of the API have the field names of the .proto files.
func (inv *invocation) printJSON(value any) error {
	if message, ok := value.(proto.Message); ok {
		data, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(message)
		if err != nil {
			return err
		}
		value = json.RawMessage(data) // encoding it again removes the spaces that protojson adds at random
	}
	return inv.jsonEncoder().Encode(value)
}

func (inv *invocation) jsonEncoder() *json.Encoder {
	encoder := json.NewEncoder(inv.stdout)
	encoder.SetEscapeHTML(false)
	return encoder
}

// printOutcome reports a change: as a JSON value for a program, or as a formatted line for a person.
func (inv *invocation) printOutcome(asJSON bool, value any, format string, args ...any) error {
	if asJSON {
		return inv.printJSON(value)
	}
	inv.stdout.Printf(format+"\n", args...)
	return nil
}

// logHandler returns a handler that logs to standard error, in the format "text" or "json".
func (inv *invocation) logHandler(level slog.Level, format string) slog.Handler {
	options := &slog.HandlerOptions{Level: level}
	if format == "json" {
		return slog.NewJSONHandler(inv.stderr, options)
	}
	return slog.NewTextHandler(inv.stderr, options)
}
