package markdown

import (
	"bytes"
	"context"
	"strings"

	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/parser"
	"github.com/yuin/goldmark/text"
)

// goldmark cannot be cancelled, and some of its loops are quadratic. So it is stopped from within its callbacks, and
// each loop that has none is bounded by the number of things that it loops over.
const (
	maxSource       = 256 << 10
	maxDepth        = 64
	maxDelimiters   = 2000 // of emphasis, in one block
	maxLines        = 5000 // of one paragraph or table
	maxEscapedPipes = 2000
	maxCells        = 50_000 // a table's short rows are filled up, so there can be more than the source has bytes
	maxElements     = 60_000
	maxLinkBytes    = 4 * maxSource // each use of a link's definition repeats it
)

// overLimit is the panic that ends a parse. Parse recovers it.
type overLimit struct{}

// limits is the context of one parse, and counts what it has used.
type limits struct {
	parser.Context
	done                                   <-chan struct{}
	delimiters, cells, elements, linkBytes int
}

func newLimits(ctx context.Context, source string) *limits {
	l := &limits{Context: parser.NewContext(), done: ctx.Done()}
	l.require(len(source) <= maxSource && strings.Count(source, `\|`) <= maxEscapedPipes)
	return l
}

// require ends the parse unless the condition holds and there is time left.
func (l *limits) require(condition bool) {
	select {
	case <-l.done:
		condition = false
	default:
	}
	if !condition {
		panic(overLimit{})
	}
}

func (l *limits) SetOpenedBlocks(blocks []parser.Block) {
	l.require(len(blocks) <= maxDepth)
	l.Context.SetOpenedBlocks(blocks)
}

func (l *limits) PushDelimiter(delimiter *parser.Delimiter) {
	if l.FirstDelimiter() == nil {
		l.delimiters = 0
	}
	l.delimiters++
	l.require(l.delimiters <= maxDelimiters)
	l.Context.PushDelimiter(delimiter)
}

// guard parses nothing. It checks the limits before each span and each paragraph.
type guard struct{}

func (guard) Trigger() []byte { return []byte(" !(*<[]_`~") }

func (guard) Parse(_ ast.Node, _ text.Reader, pc parser.Context) ast.Node {
	pc.(*limits).require(true)
	return nil
}

func (guard) Transform(paragraph *ast.Paragraph, reader text.Reader, pc parser.Context) {
	lines := paragraph.Lines()
	columns := 0
	for i := range lines.Len() {
		columns = max(columns, bytes.Count(reader.Value(lines.At(i)), []byte("|")))
	}
	l := pc.(*limits)
	l.cells += columns * lines.Len()
	l.require(lines.Len() <= maxLines && l.cells <= maxCells)
}
