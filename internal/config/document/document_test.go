package document

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func TestSameValueInEveryForm(t *testing.T) {
	t.Parallel()
	const plain = "a: {s: \"é😀/\", n: 1}\nb: {s: \"é😀/\", n: 2}\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	require.NoError(t, err)
	for _, text := range []string{
		plain, utf16, "\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n"),
		"a: {s: &s \"é😀/\", n: +1}\nb: {s: *s, n: 2}",
		"{\n\t\"a\": {\"s\": \"\\u00e9\\ud83d\\ude00\\/\", \"n\": 1},\n\t\"b\": {\"s\": \"é😀/\", \"n\": 2}}",
	} {
		doc, err := Parse([]byte(text), "f")
		require.NoError(t, err)
		require.Equal(t, `{"a":{"s":"é😀/","n":1},"b":{"s":"é😀/","n":2}}`, string(doc.Root().JSON()))
	}
}

func TestMergedKeysYieldToOwn(t *testing.T) {
	t.Parallel()
	doc, err := Parse([]byte("a: &a {x: 1, y: 1}\nb: {<<: *a, y: 2}"), "f")
	require.NoError(t, err)
	require.JSONEq(t, `{"x":1,"y":2}`, string(doc.Root().Key("b").JSON()))
	require.Empty(t, doc.Problems())
}

func TestUnreadableFiles(t *testing.T) {
	t.Parallel()
	bomb := "a0: &a0 [x, x]\n"
	for i := 1; i < 40; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [*a%d, *a%d]\n", i, i, i-1, i-1)
	}
	for _, c := range [][3]string{
		{"f.yaml", "a: 1\ntools:\n  - !fs\n", `^f.yaml:3: quote a value that starts with "!"`},
		{"f.yaml", "a: 1\ntools: [*]\n", `^f.yaml:2: .*quote a value that starts with "\*"`},
		{
			"f.yaml", "a: 1\npassword: *hunter2\n",
			`^f.yaml:2: invalid YAML: unknown anchor: quote a value that starts with "\*"$`,
		},
		{"f.yaml", "a: {key: ${KEY}}\n", `^f.yaml:1: .*quote a value that holds "\$\{"`},
		{"f.yaml", "a:\n\tb: 1\n", `^f.yaml:2: .*indent with spaces`},
		{"f.yaml", "a: 1\n---\nb: 2\n", `^f.yaml:2: a second YAML document`},
		{"f.yaml", "a: 1\nb: caf\xe9\n", `^f.yaml:2: this is not UTF-8`},
		{"f.yaml", "a:\u00a0x\nb: 1\n", `line 1 has a no-break space`},
		{"f.yaml", "a: &a [*a]", `too deeply nested`},
		{"f.yaml", bomb, `too large`},
		{"f.json", "{\n\"a\": 1,\n}", `^f.json:3: invalid JSON`},
	} {
		_, err := Parse([]byte(c[1]), c[0])
		require.Error(t, err, c[1])
		require.Regexp(t, c[2], err.Error())
	}
}

func TestJSONHasLinesAndNoDuplicates(t *testing.T) {
	t.Parallel()
	doc, err := Parse([]byte("{\n\"n\": [1,\n\"x\"],\n\"n\": 2}"), "f.json")
	require.NoError(t, err)
	var target struct {
		N []int `yaml:"n"`
	}
	doc.Root().Decode(&target)
	require.EqualError(t, doc.Problems().Err(),
		"f.json:3: n[1]: expected a whole number\nf.json:4: duplicate key \"n\", first on line 2")
}

func TestProblemsAreBounded(t *testing.T) {
	t.Parallel()
	doc, err := Parse([]byte(strings.Repeat("- x\n", 5*MaxProblems)), "f")
	require.NoError(t, err)
	doc.Root().Decode(new([]int))
	require.Len(t, doc.Problems(), MaxProblems+1)
	require.ErrorContains(t, doc.Problems().Err(), "further problems are left out")
}
