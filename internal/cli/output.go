package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"text/tabwriter"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// Commands print through these, never through os.Stdout and os.Stderr. Data that goes to a pipe
// or a file keeps its bytes; whatever a person reads cannot drive their terminal.
var (
	stdout = newOutput(os.Stdout, false)
	stderr = newOutput(os.Stderr, true)
)

// style is the parameter of an SGR escape sequence.
type style string

const (
	bold   style = "1"
	dim    style = "2"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
	cyan   style = "36"
)

type output struct {
	file *os.File
	// Terminal is true if a person is watching.
	Terminal                bool
	redraws, colour, escape bool

	mu  sync.Mutex
	err error
}

func newOutput(file *os.File, alwaysEscape bool) *output {
	terminal := term.IsTerminal(int(file.Fd()))
	capable := terminal && os.Getenv("TERM") != "dumb"
	return &output{
		file: file, Terminal: terminal, escape: terminal || alwaysEscape,
		redraws: capable, colour: capable && os.Getenv("NO_COLOR") == "",
	}
}

// Write escapes control characters where a person will read them.
func (o *output) Write(p []byte) (int, error) {
	o.Printf("%s", p)
	return len(p), o.Err()
}

// Printf is Write with a format.
func (o *output) Printf(format string, args ...any) { o.Paint("", format, args...) }

// Paint is Printf in a style, where there is colour.
func (o *output) Paint(s style, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if o.escape {
		text = printable(text)
	}
	if o.colour && s != "" {
		body := strings.TrimRight(text, "\n")
		text = "\x1b[" + string(s) + "m" + body + "\x1b[0m" + text[len(body):]
	}
	o.Raw(text)
}

// Raw writes the program's own control sequences, such as those that redraw a progress line.
func (o *output) Raw(text string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	_, err := io.WriteString(o.file, text)
	o.err = cmp.Or(o.err, err)
}

// Err returns the first failure to write, such as a full disk.
func (o *output) Err() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.err
}

// printable spells out the characters that move a cursor, start an escape sequence or reorder
// text. It uses JSON's notation, so JSON keeps its meaning.
func printable(text string) string {
	var b strings.Builder
	for _, r := range strings.ReplaceAll(text, "\r\n", "\n") {
		reorders := r >= 0x202a && r <= 0x202e || r >= 0x2066 && r <= 0x2069
		if reorders || unicode.IsControl(r) && r != '\n' && r != '\t' {
			fmt.Fprintf(&b, `\u%04x`, r)
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// oneLine fits text on a line, in at most limit characters if limit is positive.
func oneLine(text string, limit int) string {
	line := []rune(printable(strings.Join(strings.Fields(text), " ")))
	if limit > 0 && len(line) > limit {
		return string(line[:limit-1]) + "…"
	}
	return string(line)
}

// notice tells the user something that is not the command's result.
func notice(format string, args ...any) { stderr.Paint(yellow, format+"\n", args...) }

// jsonFlag adds --json to a command and its subcommands.
func jsonFlag(cmd *cobra.Command) *bool {
	return cmd.PersistentFlags().Bool("json", false, "print JSON, one object a line")
}

// printJSON prints a value on one line. Messages of the API have the field names of the .proto files.
func printJSON(value any) error {
	if message, ok := value.(proto.Message); ok {
		data, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(message)
		if err != nil {
			return err
		}
		value = json.RawMessage(data) // encoding it again removes protojson's random spaces
	}
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := stdout.Write(line.Bytes())
	return err
}

// table prints aligned columns to stdout.
type table struct{ columns *tabwriter.Writer }

// newTable starts a table. Without headings it suits a list of names and values.
func newTable(headings ...any) table {
	t := table{tabwriter.NewWriter(stdout, 0, 0, 2, ' ', 0)}
	if len(headings) > 0 {
		t.Row(headings...)
	}
	return t
}

// Row adds a line. An empty cell shows a dash, so that awk finds each column.
func (t table) Row(cells ...any) {
	line := make([]string, len(cells))
	for i, cell := range cells {
		line[i] = cmp.Or(oneLine(fmt.Sprint(cell), 0), "-")
	}
	fmt.Fprintln(t.columns, strings.Join(line, "\t"))
}

// Flush prints the table.
func (t table) Flush() error { return t.columns.Flush() }

// enumWord turns RUN_STATE_QUEUED, with the prefix "RUN_STATE_", into "queued".
func enumWord(value fmt.Stringer, prefix string) string {
	return strings.ToLower(strings.TrimPrefix(value.String(), prefix))
}
