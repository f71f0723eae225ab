package markdown_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/api/web/markdown"
)

// outline writes elements as tag(children), with their other fields in brackets and texts in quotes.
func outline[Node any](nodes []Node) string {
	var parts []string
	for _, node := range nodes {
		e, ok := any(node).(*markdown.Element)
		if !ok {
			parts = append(parts, fmt.Sprintf("'%v'", node))
			continue
		}
		fields := []string{e.Href, e.Title, e.Language, e.Align}
		if e.Start != nil {
			fields = append(fields, fmt.Sprint(*e.Start))
		}
		if e.Image || e.Checked {
			fields = append(fields, "yes")
		}
		fields = slices.DeleteFunc(fields, func(field string) bool { return field == "" })
		parts = append(parts, fmt.Sprintf("%s%s(%s)", e.Tag, strings.TrimSuffix(fmt.Sprint(fields), "[]"),
			outline(e.Children)))
	}
	return strings.Join(parts, " ")
}

func TestParse(t *testing.T) {
	for source, want := range map[string]string{
		"":                                    "",
		"## A *b* **c** ~~d~~\n\n---":         "h2('A ' em('b') ' ' strong('c') ' ' del('d')) hr()",
		"one\ntwo  \nthree\\\nfour":           "p('one\ntwo\nthree\nfour')",
		`&lt; &amp;lt; \&amp; &#x41; \* &no;`: `p('< &lt; &amp; A * &no;')`,
		`&copy &#0; C:\dir`:                   "p('&copy \uFFFD C:\\dir')",
		"`a\\*&amp;\nb`":                      `p(code('a\*&amp; b'))`,
		"```go x\n<b>&amp;\n\n\tz\n```":       "pre[go]('<b>&amp;\n\n\tz')",
		"    indented":                        "pre('indented')",
		"0. a\n1. b\n   - c":                  "ol[0](li('a') li('b' ul(li('c'))))",
		"- [x] a\n- [ ] b":                    "ul(li(input[yes]() 'a') li(input() 'b'))",
		"> a\n>\n> b":                         "blockquote(p('a') p('b'))",
		"a|b\n-:|-\n`x\\|y`|\\||\n1": "table(tr(th[right]('a') th('b')) " +
			"tr(td[right](code('x|y')) td('|')) tr(td[right]('1') td()))",
		"<script>\nalert(1)\n</script>":        "p('<script>\nalert(1)\n</script>')",
		"a<br>b<BR/>c<br />`<br>`<br x>":       "p('a\nb\nc\n' code('<br>') '<br x>')",
		"a <img src=x onerror='&amp;'>":        "p('a <img src=x onerror='&amp;'>')",
		`[a](HTTPS://x.test/?a&amp;b "t\"")`:   `p(a[HTTPS://x.test/?a&b t"]('a'))`,
		"[a][r]\n\n[r]: http://x.test":         "p(a[http://x.test]('a'))",
		"www.x.test":                           "p(a[http://www.x.test]('www.x.test'))",
		"a@x.test":                             "p(a[mailto:a@x.test]('a@x.test'))",
		"<mailto:a@x.test>":                    "p(a[mailto:a@x.test]('mailto:a@x.test'))",
		"[a](java&#115;cript:x) <data:x>":      "p(span[javascript:x]('a') ' ' span[data:x]('data:x'))",
		"[a](//x.test) [b](#/runs)":            "p(span[//x.test]('a') ' ' span[#/runs]('b'))",
		"![](http://x.test/i)":                 "p(a[http://x.test/i yes]('http://x.test/i'))",
		"[![i](http://x.test/i)](http://y.io)": "p(a[http://y.io](span[http://x.test/i yes]('i')))",
	} {
		blocks := markdown.Parse(t.Context(), source).Blocks
		require.NotNil(t, blocks, source)
		require.Equal(t, want, outline(blocks), source)
	}
}

func TestSettledBlocksAreThoseOfTheWholeText(t *testing.T) {
	const source = "😀 é\n#tag\n\n1. a\n\n2. b\n\n   c\n\nintro\na|b\n-|-\n1|2\n\n```\nx\n\ny\n```\n\nTitle\n===\n\n" +
		"    code\n\n    more\n\n> q\n\n<!--\n\nz\n-->\n\n- a\n\n- b\r\n\r\nend\n"
	var settled []*markdown.Element
	var open []rune
	for _, next := range source {
		open = append(open, next)
		document := markdown.Parse(t.Context(), string(open))
		settled = append(settled, document.Blocks[:document.SettledBlocks]...)
		open = utf16.Decode(utf16.Encode(open)[document.SettledLength:])
	}
	require.Equal(t, "end\n", string(open))
	require.Equal(t, outline(markdown.Parse(t.Context(), source).Blocks), outline(settled)+" p('end')")
}

func TestTextsOverALimitHaveNoBlocks(t *testing.T) {
	repeat := strings.Repeat
	for name, source := range map[string]string{
		"size":          repeat("a", 256<<10+1),
		"nested blocks": repeat(">", 100_000),
		"nested spans":  repeat("*a ", 100) + repeat("b* ", 100),
		"delimiters":    repeat("*a_ ", 50_000),
		"filled cells":  repeat("a|", 4000) + "\n" + repeat("-|", 4000) + "\n" + repeat("x\n", 4000),
		"escaped pipes": "a|b\n-|-\n`" + repeat(`\|`, 50_000) + "`",
		"definitions":   repeat("[a]: b\n", 30_000),
		"repeated link": "[a]: http://" + repeat("x", 100_000) + "\n\n" + repeat("[a] ", 100),
		"elements":      repeat("#\n", 70_000),
	} {
		require.Nil(t, markdown.Parse(t.Context(), source).Blocks, name)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.Nil(t, markdown.Parse(ended, "a").Blocks)
	require.Len(t, markdown.Parse(t.Context(), repeat("Some **bold** words.\n\n", 5000)).Blocks, 5000)
}
