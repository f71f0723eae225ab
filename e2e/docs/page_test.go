package docs_test

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/yuin/goldmark/ast"
)

// step is a code block that a reader would act on: any `sh` block, or a file to save.
// Comments directly before the block say more:
//
//	<!-- not run: REASON -->  the block is left out
//	<!-- file: NAME -->       the block is saved under that name
//	<!-- fails -->            the block's last command must fail
//	<!-- prints: TEXT -->     its output must contain the text; several must come in order
//
// A `text` or `json` block directly after a command adds its lines to what must be printed.
// White space is ignored in the comparison, and "…" matches anything.
type step struct {
	line   int
	code   string
	file   string
	fails  bool
	prints []string
}

var directive = regexp.MustCompile(`^<!-- (not run|file|fails|prints)(?:: (.+))? -->$`)

func steps(t *testing.T, page string) (found []step) {
	source := []byte(page)
	walk(parse(source), func(node ast.Node) {
		block, ok := node.(*ast.FencedCodeBlock)
		if !ok || block.Info == nil {
			return
		}
		s := step{
			line: 1 + bytes.Count(source[:block.Info.Segment.Start], []byte("\n")),
			code: string(block.Lines().Value(source)),
		}
		for before := node.PreviousSibling(); before != nil; before = before.PreviousSibling() {
			if before.Kind() != ast.KindHTMLBlock {
				break
			}
			html := strings.TrimSpace(string(before.Lines().Value(source)))
			if !strings.HasPrefix(html, "<!--") {
				break
			}
			match := directive.FindStringSubmatch(html)
			require.NotNil(t, match, "line %d: unknown directive %s", s.line, html)
			switch match[1] {
			case "not run":
				return
			case "file":
				s.file = match[2]
			case "fails":
				s.fails = true
			case "prints":
				s.prints = append([]string{match[2]}, s.prints...)
			}
		}
		shown, ok := node.NextSibling().(*ast.FencedCodeBlock)
		if ok && s.file == "" {
			if language := string(shown.Language(source)); language == "text" || language == "json" {
				s.prints = append(s.prints, string(shown.Lines().Value(source)))
			}
		}
		if s.file != "" || string(block.Language(source)) == "sh" {
			found = append(found, s)
		}
	})
	return found
}

// judge says what is wrong with a command's outcome, or nothing.
func (s step) judge(output string, succeeded bool) string {
	if succeeded == s.fails {
		return fmt.Sprintf("line %d: success is %v, and should not be:\n%s\n%s", s.line, succeeded, s.code, output)
	}
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), "") }
	rest := squeeze(output)
	found := false
	separates := func(r rune) bool { return r == '\n' || r == '…' }
	for piece := range strings.FieldsFuncSeq(strings.Join(s.prints, "\n"), separates) {
		_, rest, found = strings.Cut(rest, squeeze(piece))
		if !found {
			return fmt.Sprintf("line %d: %q is missing from the output, or out of order:\n%s\n%s",
				s.line, piece, s.code, output)
		}
	}
	return ""
}
