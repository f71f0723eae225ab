package markdown

import (
	"bufio"
	"bytes"
	"html"
	"regexp"
	"strconv"
	"strings"

	"github.com/yuin/goldmark/ast"
	gfmast "github.com/yuin/goldmark/extension/ast"
	goldhtml "github.com/yuin/goldmark/renderer/html"
	"github.com/yuin/goldmark/util"
)

var safeAddress = regexp.MustCompile(`^(?i:https?://|mailto:)`)

// lineBreak is the only HTML that has an effect, because a table's cell has no other way to break a line.
var lineBreak = regexp.MustCompile(`^<(?i:br) ?/?>$`)

// builder turns goldmark's nodes into elements.
type builder struct {
	source []byte
	limits *limits
	inLink bool
}

// build appends what a node becomes, which may be nothing.
func (b *builder) build(siblings []any, node ast.Node, depth int) []any {
	b.limits.require(depth <= maxDepth)
	if literal, ok := b.literal(node); ok {
		return append(siblings, literal)
	}
	switch node.(type) {
	case *ast.LinkReferenceDefinition:
		return siblings
	case *ast.TextBlock: // the paragraph of a tight list's item
		if depth > 0 {
			return append(siblings, b.children(node, depth)...)
		}
	}
	b.limits.elements++
	b.limits.require(b.limits.elements <= maxElements)
	return append(siblings, b.element(node, depth))
}

// children joins adjacent texts, so that a text which grows stays one node of the page.
func (b *builder) children(parent ast.Node, depth int) []any {
	var pieces, joined []any
	for node := parent.FirstChild(); node != nil; node = node.NextSibling() {
		pieces = b.build(pieces, node, depth+1)
	}
	var run strings.Builder
	for _, piece := range append(pieces, nil) {
		if literal, ok := piece.(string); ok {
			run.WriteString(literal)
			continue
		}
		if run.Len() > 0 {
			joined = append(joined, run.String())
			run.Reset()
		}
		if piece != nil {
			joined = append(joined, piece)
		}
	}
	return joined
}

// literal returns the text of a node that is nothing else. Each kind of line break is a newline.
func (b *builder) literal(node ast.Node) (string, bool) {
	switch n := node.(type) {
	case *ast.RawHTML:
		return lineBreak.ReplaceAllString(string(n.Segments.Value(b.source)), "\n"), true
	case *ast.Text:
		value := n.Value(b.source)
		switch {
		case n.IsRaw(): // in a code span
			return strings.ReplaceAll(string(value), "\n", " "), true
		case n.SoftLineBreak() || n.HardLineBreak():
			return unescape(value) + "\n", true
		}
		return unescape(value), true
	}
	return "", false
}

func (b *builder) element(node ast.Node, depth int) *Element {
	switch n := node.(type) {
	case *ast.FencedCodeBlock:
		return &Element{Tag: "pre", Language: unescape(n.Language(b.source)), Children: b.lines(n, nil)}
	case *ast.CodeBlock:
		return &Element{Tag: "pre", Children: b.lines(n, nil)}
	case *ast.HTMLBlock:
		var closure []byte
		if n.HasClosure() {
			closure = n.ClosureLine.Value(b.source)
		}
		return &Element{Tag: "p", Children: b.lines(n, closure)}
	case *ast.Link:
		return b.link(n, util.URLEscape(n.Destination, true), n.Title, depth)
	case *ast.Image:
		link := b.link(n, util.URLEscape(n.Destination, true), n.Title, depth)
		link.Image = true
		return link
	case *ast.AutoLink:
		address := util.URLEscape(n.URL(b.source), false)
		if n.AutoLinkType == ast.AutoLinkEmail {
			address = append([]byte("mailto:"), address...)
		}
		link := b.link(n, address, nil, depth)
		link.Children = []any{string(n.Label(b.source))}
		return link
	}
	element := container(node)
	element.Children = b.children(node, depth)
	return element
}

// container returns the element for a node whose children need no special care.
func container(node ast.Node) *Element {
	switch n := node.(type) {
	case *ast.Heading:
		return &Element{Tag: "h" + strconv.Itoa(n.Level)}
	case *ast.List:
		if n.IsOrdered() {
			return &Element{Tag: "ol", Start: &n.Start}
		}
		return &Element{Tag: "ul"}
	case *ast.Emphasis:
		if n.Level == 2 {
			return &Element{Tag: "strong"}
		}
		return &Element{Tag: "em"}
	case *gfmast.TaskCheckBox:
		return &Element{Tag: "input", Checked: n.IsChecked}
	case *gfmast.TableCell:
		cell := &Element{Tag: "td"}
		if n.Parent().Kind() == gfmast.KindTableHeader {
			cell.Tag = "th"
		}
		if n.Alignment != gfmast.AlignNone {
			cell.Align = n.Alignment.String()
		}
		return cell
	}
	return &Element{Tag: plainTags[node.Kind()]}
}

var plainTags = map[ast.NodeKind]string{
	ast.KindParagraph:        "p",
	ast.KindTextBlock:        "p",
	ast.KindBlockquote:       "blockquote",
	ast.KindListItem:         "li",
	ast.KindThematicBreak:    "hr",
	ast.KindCodeSpan:         "code",
	gfmast.KindStrikethrough: "del",
	gfmast.KindTable:         "table",
	gfmast.KindTableHeader:   "tr",
	gfmast.KindTableRow:      "tr",
}

// link returns a span, whose title has the address, if the address is not safe or the link is inside another.
func (b *builder) link(node ast.Node, address, title []byte, depth int) *Element {
	b.limits.linkBytes += len(address) + len(title)
	b.limits.require(b.limits.linkBytes <= maxLinkBytes)
	link := &Element{Tag: "a", Href: string(address), Title: unescape(title)}
	wasInLink := b.inLink
	if wasInLink || !safeAddress.Match(address) {
		link = &Element{Tag: "span", Title: string(address)}
	}
	b.inLink = true
	link.Children = b.children(node, depth)
	b.inLink = wasInLink
	if len(link.Children) == 0 {
		link.Children = []any{string(address)}
	}
	return link
}

// lines returns a block's source as its only child.
func (b *builder) lines(block ast.Node, closure []byte) []any {
	return []any{strings.TrimSuffix(string(block.Lines().Value(b.source))+string(closure), "\n")}
}

// unescape resolves backslash escapes and entities. Only goldmark's HTML writer does both in one pass, which `\&amp;`
// needs, so this undoes that writer's own escaping.
func unescape(value []byte) string {
	if !bytes.ContainsAny(value, "\\&\x00") {
		return string(value)
	}
	var escaped strings.Builder
	writer := bufio.NewWriterSize(&escaped, len(value))
	goldhtml.DefaultWriter.Write(writer, value)
	_ = writer.Flush() // a strings.Builder takes everything
	return html.UnescapeString(escaped.String())
}
