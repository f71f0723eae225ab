package document

import (
	"bytes"
	"errors"
	"regexp"
	"slices"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"
)

// This file finds the lines of a YAML file that an edit concerns. YAML's parser tells where each node starts, but
// not where it ends.

// lines is the text of a YAML file. Each line ends in a line break. Indexes count from 0, and yaml.Node.Line from 1.
type lines []string

// splice replaces the lines from start up to, but not including, end.
type splice struct {
	start, end int
	// with returns what takes their place, once the tree has been changed. It is nil for a removal.
	with   func() *yaml.Node
	indent int
}

// lineBreakPattern matches all that YAML's parser counts as a line break, even within a quoted text.
const lineBreakPattern = `(?:\r\n|[\n\r\x{85}\x{2028}\x{2029}])`

var (
	lineBreak = regexp.MustCompile(lineBreakPattern)
	// documentMarker matches the "---" that starts a YAML document and the "..." that ends one.
	documentMarker = regexp.MustCompile(`^(?:---|\.\.\.)(?:[ \t]|` + lineBreakPattern + `)`)
	// blockTextHeader matches the "|" or ">" that ends a line and announces a text in the lines below.
	blockTextHeader = regexp.MustCompile(`(\s[|>]\d?)\+?(\d?[ \t]*(?:#.*)?` + lineBreakPattern + `)$`)
)

// splitLines splits a text where YAML's parser does, so that the line numbers of its nodes apply. Each line keeps
// its line break, and the last may have none.
func splitLines(text string) lines {
	var split lines
	start := 0
	for _, match := range lineBreak.FindAllStringIndex(text, -1) {
		split = append(split, text[start:match[1]])
		start = match[1]
	}
	if start < len(text) {
		split = append(split, text[start:])
	}
	return split
}

// newline returns what ends the lines that an edit adds. It is never U+2028 or U+2029, because the parser keeps
// those as they are in a text of several lines, where it reads the other line breaks as LF.
func (d *Document) newline() string {
	switch {
	case bytes.ContainsRune(d.Text, '\n'):
		return "\n"
	case bytes.ContainsRune(d.Text, '\r'):
		return "\r"
	case bytes.HasSuffix(d.Text, []byte("\u0085")):
		return "\u0085"
	}
	return "\n"
}

func (d *Document) lines() lines {
	text := splitLines(string(d.Text))
	if len(text) == 0 || lineBreak.MatchString(text[len(text)-1]) {
		return text
	}
	text[len(text)-1] += d.newline()
	if !bytes.Equal(meaningOf(text.bytes()), meaningOf(d.Text)) {
		// The file ends within a text that "|" or ">" announces, and the new newline has become part of that
		// text. A "-" in the header leaves it out again.
		last := d.Tree
		for len(last.Content) > 0 {
			last = last.Content[len(last.Content)-1]
		}
		header := min(max(last.Line-1, 0), len(text)-1)
		text[header] = blockTextHeader.ReplaceAllString(text[header], "$1-$2")
	}
	return text
}

func (l lines) bytes() []byte { return []byte(strings.Join(l, "")) }

// at returns a line, or "" if there is no such line. An edit that goes by a wrong line number is refused later,
// when its splice is applied or its meaning is checked.
func (l lines) at(i int) string {
	if i < 0 || i >= len(l) {
		return ""
	}
	return l[i]
}

func (l lines) indentOf(i int) int { return len(l.at(i)) - len(strings.TrimLeft(l.at(i), " ")) }

// appendTo puts addition's entries or items after those of the value that a route leads to.
func (l lines) appendTo(to route, addition *yaml.Node) splice {
	target := to.last()
	indent := 0
	switch {
	case target.value.Kind == yaml.SequenceNode:
		indent = l.indentOf(l.itemStart(target.value.Content[0]))
	case len(target.value.Content) > 0:
		indent = l.indentOf(target.value.Content[0].Line - 1)
	case target.key != nil:
		indent = l.indentOf(target.key.Line-1) + 2
	}
	end := l.limit(to) // a new top-level key goes below the file's last comments
	if target.key != nil {
		end = l.trimComments(end)
	}
	return splice{start: end, end: end, indent: indent, with: func() *yaml.Node { return addition }}
}

// removeEntry removes the key that a route leads to, with its value.
func (l lines) removeEntry(to route) splice {
	return splice{start: to.last().key.Line - 1, end: l.trimComments(l.limit(to))}
}

// removeItem removes one item of the list that a route leads to.
func (l lines) removeItem(to route, index int) splice {
	items := to.last().value.Content
	limit := l.limit(to)
	if index+1 < len(items) {
		limit = l.itemStart(items[index+1])
	}
	return splice{start: l.itemStart(items[index]), end: l.trimComments(limit)}
}

// rewriteEntry writes the key that a route leads to anew, with its value.
func (l lines) rewriteEntry(to route) splice {
	entry := to.last()
	first := entry.key
	if first == nil {
		first = entry.value
	}
	start := first.Line - 1
	return splice{start: start, end: l.trimComments(l.limit(to)), indent: l.indentOf(start), with: entry.alone}
}

// alone returns a step as a mapping of one key. It leaves out the comments above and below, whose lines stay in
// the file.
func (s step) alone() *yaml.Node {
	value := *s.value
	value.FootComment = ""
	if s.key == nil {
		value.HeadComment = ""
		return &value
	}
	key := *s.key
	key.HeadComment = ""
	key.FootComment = ""
	if value.Style&yaml.FlowStyle == 0 && value.LineComment != "" {
		// The value has moved to the lines below, and the comment stays beside the key.
		key.LineComment = value.LineComment
		value.LineComment = ""
	}
	return &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{&key, &value}}
}

// itemStart returns the line with the dash of a list's item, which may be above the item's own first line.
func (l lines) itemStart(item *yaml.Node) int {
	i := item.Line - 1
	for i > 0 && !strings.HasPrefix(strings.TrimLeft(l.at(i), " "), "-") {
		i--
	}
	return i
}

// limit returns the line at which the next thing after a route's value starts: a key, or the end of the document.
func (l lines) limit(to route) int {
	for _, s := range slices.Backward(to) {
		if s.nextKey != nil {
			return s.nextKey.Line - 1
		}
	}
	// The document ends at the first marker after its own start.
	root := to[0].value
	from := min(root.Line, len(l))
	if len(root.Content) == 0 {
		from = slices.IndexFunc(l, documentMarker.MatchString) + 1
	}
	if marker := slices.IndexFunc(l[from:], documentMarker.MatchString); marker >= 0 {
		return from + marker
	}
	return len(l)
}

// trimComments moves the end of a value up, over the comments and blank lines that follow the value. Those are
// about whatever comes next.
func (l lines) trimComments(limit int) int {
	limit = min(max(limit, 0), len(l))
	end := limit
	for end > 0 && isBlankOrComment(l[end-1]) {
		end--
	}
	// A line that looks like a comment may belong to a text of several lines, and only the parser can tell. The
	// value ends at the first line after which the rest changes nothing.
	whole := meaningOf(l[:limit].bytes())
	return end + sort.Search(limit-end, func(kept int) bool {
		return bytes.Equal(meaningOf(l[:end+kept].bytes()), whole)
	})
}

func isBlankOrComment(line string) bool {
	line = strings.TrimSpace(line)
	return line == "" || line[0] == '#'
}

// apply returns the text after a splice, whose lines end in newline.
func (l lines) apply(s splice, newline string) ([]byte, error) {
	if s.start < 0 || s.start > s.end || s.end > len(l) {
		return nil, errByHand
	}
	var replacement lines
	if s.with != nil {
		text, err := marshal(s.with())
		if err != nil {
			return nil, err
		}
		for _, line := range splitLines(strings.ReplaceAll(text, "\n", newline)) {
			replacement = append(replacement, strings.Repeat(" ", s.indent)+line)
		}
	}
	return slices.Concat(l[:s.start], replacement, l[s.end:]).bytes(), nil
}

func marshal(n *yaml.Node) (string, error) {
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(n), encoder.Close())
	return out.String(), err
}
