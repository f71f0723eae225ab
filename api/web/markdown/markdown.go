// Package markdown parses a model's answer into a tree from which the console builds elements. The tree holds no
// markup, no image, and no link but to a web page or a mailbox.
package markdown

import (
	"context"
	"strings"
	"unicode/utf16"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/parser"
	"github.com/yuin/goldmark/text"
	"github.com/yuin/goldmark/util"
)

// Document is a parsed text.
type Document struct {
	// Blocks is nil if the text is too large or too intricate to parse. Show it as it is then.
	Blocks []*Element `json:"blocks"`
	// SettledBlocks is how many of the blocks no continuation of the text can change, unless it defines a link.
	SettledBlocks int `json:"settled_blocks"`
	// SettledLength is the length of their source in UTF-16 units, as JavaScript counts. What follows can be parsed
	// by itself.
	SettledLength int `json:"settled_length"`
}

// Element is a block or a span, named by its HTML tag.
type Element struct {
	Tag      string `json:"tag"`
	Children []any  `json:"children,omitempty"` // strings and elements
	Href     string `json:"href,omitempty"`
	Title    string `json:"title,omitempty"`
	Image    bool   `json:"image,omitempty"` // the link stands for an image
	Language string `json:"language,omitempty"`
	Start    *int   `json:"start,omitempty"`
	Align    string `json:"align,omitempty"`
	Checked  bool   `json:"checked,omitempty"`
}

// gfm has the guards at priority 0, which is ahead of every parser that they guard.
var gfm = goldmark.New(
	goldmark.WithExtensions(extension.GFM),
	goldmark.WithParserOptions(
		parser.WithInlineParsers(util.Prioritized(guard{}, 0)),
		parser.WithParagraphTransformers(util.Prioritized(guard{}, 0)),
	),
).Parser()

// Parse reads GitHub Flavored Markdown. It gives up soon after the context has ended.
func Parse(ctx context.Context, source string) (document Document) {
	defer func() {
		if panicked := recover(); panicked != nil && panicked != (overLimit{}) {
			panic(panicked)
		}
	}()
	limits := newLimits(ctx, source)
	b := builder{source: []byte(source), limits: limits}
	root := gfm.Parse(text.NewReader(b.source), parser.WithContext(limits))

	blocks := []*Element{}
	settledBlocks, settledBytes := 0, 0
	for node := root.FirstChild(); node != nil; node = node.NextSibling() {
		if start, ok := freshStart(source, node); ok {
			settledBlocks, settledBytes = len(blocks), start
		}
		for _, block := range b.build(nil, node, 0) {
			blocks = append(blocks, block.(*Element))
		}
	}
	settledLength := len(utf16.Encode([]rune(source[:settledBytes])))
	return Document{Blocks: blocks, SettledBlocks: settledBlocks, SettledLength: settledLength}
}

// freshStart returns where a block's first line starts, if the block can never join the one before it. That takes a
// blank line between them, and a first line that is complete: "2" may yet become the next item of a list.
func freshStart(source string, block ast.Node) (int, bool) {
	position := block.Pos()
	previous := block.PreviousSibling()
	// A table that interrupts a paragraph has the position of that paragraph.
	if previous == nil || position <= previous.Pos() || position >= len(source) {
		return 0, false
	}
	start := strings.LastIndexByte(source[:position], '\n') + 1
	afterBlank := strings.HasSuffix(source[:start], "\n\n") || strings.HasSuffix(source[:start], "\n\r\n")
	return start, afterBlank && strings.Contains(source[position:], "\n")
}
