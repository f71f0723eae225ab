// Package document reads YAML and JSON files strictly. It keeps the line of every value and
// collects mistakes instead of stopping at the first, so that one attempt reports them all.
//
// [Parse] gives a [Document]. A [Node] is a place in it, from which a value is decoded and at which a mistake is
// reported. [Schema] describes what decoding accepts, and [Document.Insert] and its like edit a file.
package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits on a file. They count what each alias stands for, because aliases let a small file mean a huge one.
const (
	maxNodes = 2_000_000
	maxDepth = 200
)

// Document is a parsed file and the problems found in it so far.
type Document struct {
	File string
	Tree *yaml.Node // a document node with one child
	Text []byte     // UTF-8 with LF in place of CRLF, and no byte order mark
	JSON bool       // the file is JSON, and not YAML

	// Expand, if set, rewrites each value before it is decoded. It returns false to leave the value
	// unset, and no later problem is reported there.
	Expand func(at Node, value string) (string, bool)

	problems Problems
	// These two are sets of Node.path. A place has failed if it has a problem, or if its value could not be expanded.
	failed      map[string]bool
	failedBelow map[string]bool // the places that contain a failed one
	mappings    map[*yaml.Node]*mapping
}

func newDocument(file string) *Document {
	return &Document{
		File:        file,
		failed:      map[string]bool{},
		failedBelow: map[string]bool{},
		mappings:    map[*yaml.Node]*mapping{},
	}
}

// Parse reads a file's content. Its error is a [Problems].
func Parse(data []byte, file string) (*Document, error) {
	d := newDocument(file)
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, d.fatal(1, err.Error())
	}
	d.Text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	line := 0
	for text := range bytes.Lines(d.Text) {
		line++
		if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
			return nil, d.fatal(line, "this is not UTF-8 text: save the file as UTF-8")
		}
	}
	// JSON has a parser of its own because YAML's refuses some of it, such as surrogate pairs.
	d.JSON = strings.EqualFold(filepath.Ext(file), ".json") || json.Valid(d.Text)
	if d.JSON {
		err = d.parseJSON()
	} else {
		err = d.parseYAML()
	}
	if err != nil {
		return nil, err
	}
	budget := maxNodes
	if err := d.inspect(d.Tree, 0, &budget); err != nil {
		return nil, err
	}
	return d, nil
}

// Root returns the top-level value.
func (d *Document) Root() Node {
	root := d.Tree.Content[0]
	return Node{doc: d, line: 1}.at(root, root.Line)
}

// lineAt returns the number of the line that has the byte at an offset.
func (d *Document) lineAt(offset int) int {
	return bytes.Count(d.Text[:max(offset, 0)], []byte("\n")) + 1
}

// fatal returns the error for a mistake after which the file cannot be read at all.
func (d *Document) fatal(line int, message string) error {
	return Problems{{File: d.File, Line: max(line, 1), Message: message}}
}

var yamlError = regexp.MustCompile(`^yaml: (?:line (\d+): )?(.*)`)

func (d *Document) parseYAML() error {
	decoder := yaml.NewDecoder(bytes.NewReader(d.Text))
	for {
		var tree yaml.Node
		err := decoder.Decode(&tree)
		switch {
		case errors.Is(err, io.EOF):
			if d.Tree == nil {
				d.Tree = emptyTree()
			}
			return nil
		case err != nil:
			return d.syntaxError(err)
		case d.Tree == nil:
			d.Tree = &tree
		case tree.Content[0].Tag != "!!null":
			return d.fatal(tree.Line, "a second YAML document starts here: the file must hold one")
		}
	}
}

// syntaxError adds the likely remedy to the errors of YAML's parser that people meet most.
func (d *Document) syntaxError(err error) error {
	parts := yamlError.FindStringSubmatch(err.Error())
	if parts == nil {
		return d.fatal(1, err.Error())
	}
	line, _ := strconv.Atoi(parts[1])
	message := parts[2]
	anchor, unknownAnchor := strings.CutPrefix(message, "unknown anchor '")
	noBreakSpace := bytes.Index(d.Text, []byte(":\u00a0"))
	switch {
	case unknownAnchor:
		// The anchor's name is left out of the message, because it may be a password that starts with a star.
		anchor, _, _ = strings.Cut(anchor, "'")
		line = d.lineAt(bytes.Index(d.Text, []byte("*"+anchor)))
		message = `unknown anchor: quote a value that starts with "*"`
	case noBreakSpace >= 0:
		message += fmt.Sprintf(": line %d has a no-break space after a colon", d.lineAt(noBreakSpace))
	case strings.Contains(message, "alphabetic or numeric"):
		message += `: quote a value that starts with "*" or "&"`
	case strings.Contains(message, "expected ',' or"):
		message += `: inside [] and {}, quote a value that holds "${"`
	case strings.Contains(message, "cannot start any token"):
		message += `: indent with spaces, and quote a value that starts with "@" or "%"`
	}
	return d.fatal(line, "invalid YAML: "+message)
}

// inspect refuses a tree that is over the limits, or that has a YAML tag of its own, which is most likely an
// unquoted value such as !name. budget is the number of nodes that may still follow.
func (d *Document) inspect(n *yaml.Node, depth int, budget *int) error {
	*budget--
	if *budget < 0 || depth > maxDepth {
		return d.fatal(n.Line, "the file is too large or too deeply nested, counting what its aliases stand for")
	}
	if n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.Tag, "!!") {
		return d.fatal(n.Line, `quote a value that starts with "!": YAML reads it as a tag`)
	}
	if n.Alias != nil {
		return d.inspect(n.Alias, depth+1, budget)
	}
	for _, child := range n.Content {
		if err := d.inspect(child, depth+1, budget); err != nil {
			return err
		}
	}
	return nil
}

// emptyTree returns the tree of a file that has no value.
func emptyTree() *yaml.Node {
	return &yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{{Kind: yaml.MappingNode}}}
}
