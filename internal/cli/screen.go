package cli

import (
	"fmt"
	"strings"

	"github.com/rivo/uniseg"
	"golang.org/x/term"
)

// draft is a model's text on stdout that may yet turn out not to be the answer. On a terminal it
// can be taken back for as long as all of it is on the screen.
type draft struct {
	text strings.Builder
	// stuck means that other lines have followed some of the text.
	stuck   bool
	midLine bool
}

func (d *draft) String() string { return d.text.String() }

func (d *draft) add(text string) {
	d.text.WriteString(text)
	d.show(text)
}

func (d *draft) show(text string) {
	text = onScreen(text)
	if text != "" {
		stdout.Printf("%s", text)
		d.midLine = !strings.HasSuffix(text, "\n")
	}
}

// onScreen drops carriage returns, because a pair may be split between two deltas.
func onScreen(text string) string {
	if stdout.Terminal {
		return strings.ReplaceAll(text, "\r", "")
	}
	return text
}

func (d *draft) endLine() {
	if d.midLine {
		d.show("\n")
	}
}

// keep leaves the text where it is, and starts a new draft.
func (d *draft) keep() {
	d.endLine()
	*d = draft{}
}

// discard erases the text and starts a new draft. It reports false if the text had to stay.
func (d *draft) discard() bool {
	defer d.keep()
	return d.erase()
}

func (d *draft) erase() bool {
	if d.text.Len() == 0 {
		return true
	}
	width, height, err := term.GetSize(int(stdout.file.Fd()))
	if err != nil || width == 0 || d.stuck || !stdout.redraws {
		return false
	}
	up := rowsBelow(printable(onScreen(d.String())), width)
	if up >= height {
		return false
	}
	if up > 0 {
		stdout.Raw(fmt.Sprintf("\x1b[%dA", up))
	}
	stdout.Raw("\r\x1b[J")
	d.midLine = false
	return true
}

// above makes room for whole lines on stderr, and leaves the draft below them.
func (d *draft) above(write func()) {
	switch {
	case !stdout.Terminal || !stderr.Terminal:
		write()
	case d.erase():
		write()
		d.show(d.String())
	default:
		d.stuck = true
		d.endLine()
		write()
	}
}

// rowsBelow is how many rows text moves the cursor down from the start of a line. A full row
// wraps only when the next character comes.
func rowsBelow(text string, width int) (rows int) {
	column := 0
	for graphemes := uniseg.NewGraphemes(text); graphemes.Next(); {
		switch cells := graphemes.Width(); {
		case graphemes.Str() == "\n":
			rows, column = rows+1, 0
		case graphemes.Str() == "\t":
			column = max(column, min(column+8-column%8, width-1))
		case column+cells > width:
			rows, column = rows+1, cells
		default:
			column += cells
		}
	}
	return rows
}
