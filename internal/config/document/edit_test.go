package document

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

// handWritten has what people's files have, and what YAML's encoder does not keep.
const handWritten = `# Agents

agents:
    helper:
        model:   openai/m    # lined up

        instructions: >
            A long text, folded
            by its writer.
        tools:
        - files

`

func mustParse(t *testing.T, text string) *Document {
	t.Helper()
	doc, err := Parse([]byte(text), "f.yaml")
	require.NoError(t, err, text)
	return doc
}

// This is why edits replace lines. If it ever fails, edit_lines.go can give way to writing out the tree.
func TestWritingOutTheTreeWouldDamageAFile(t *testing.T) {
	t.Parallel()
	rewritten, err := marshal(mustParse(t, handWritten).Tree)
	require.NoError(t, err)
	require.Contains(t, rewritten, "model: openai/m # lined up\n    instructions:", "the blank line is gone")
	require.Contains(t, rewritten, "A long text, folded by its writer.", "the text is refolded")
}

func TestInsertChangesOnlyTheLinesConcerned(t *testing.T) {
	t.Parallel()
	const above, below = handWritten + "# Who may call\n", "\n\n# The worker\nworker:   {max_runs: 3}\n"
	for before, after := range map[string]string{
		"auth:":                           "auth:\n  keys:\n    - name: n",
		"auth: ~ # none":                  "auth: # none\n  keys:\n    - name: n",
		"auth: {}":                        "auth:\n  keys:\n    - name: n",
		"auth: {keys: [{name: a}]} # one": "auth: {keys: [{name: a}, {name: n}]} # one",
		"auth: {\n  keys: [a]\n}":         "auth: {keys: [a, {name: n}]}",

		"auth:\n  # first\n  keys: [] # none\n  # foot": "auth:\n  # first\n  keys: # none\n    - name: n\n  # foot",
		"auth:\n   keys: null\n   jwt:  x":              "auth:\n   keys:\n     - name: n\n   jwt:  x",
		"auth:\n  keys:\n  - name:  a":                  "auth:\n  keys:\n  - name:  a\n  - name: n",
		"auth:\n  keys: &k\n    -\n      name: a":       "auth:\n  keys: &k\n    -\n      name: a\n    - name: n",
		"auth:\n  keys:\n  - |\n    a\n    # text":      "auth:\n  keys:\n  - |\n    a\n    # text\n  - name: n",
		"auth:\n  keys:\n  - \"a\n    # text\"":         "auth:\n  keys:\n  - \"a\n    # text\"\n  - name: n",
	} {
		doc := mustParse(t, above+before+below)
		edited, err := doc.Insert([]string{"auth", "keys"}, []map[string]string{{"name": "n"}})
		require.NoError(t, err, before)
		require.Equal(t, above+after+below, string(edited))
	}
}

func TestInsertAtTheEndOfAFile(t *testing.T) {
	t.Parallel()
	for before, after := range map[string]string{
		"---\n":                        "---\nnew: 1\n",
		"---\n# c\n...\n":              "---\n# c\nnew: 1\n...\n",
		"---\na:  1\n...\n":            "---\na:  1\nnew: 1\n...\n",
		"a:  1\n\n---\n":               "a:  1\n\nnew: 1\n---\n",
		"  a:  1\n":                    "  a:  1\n  new: 1\n",
		"# top\n{a: 1} # b\n\n# end\n": "# top\n{a: 1, new: 1} # b\n\n# end\n",
		"a: |+\n  text\n\n":            "a: |+\n  text\n\nnew: 1\n",
		// Without a newline at the end of the file, these texts end without one too.
		"a: | # c\n  text": "a: |- # c\n  text\nnew: 1\n",
		"a: >+\n  text":    "a: >-\n  text\nnew: 1\n",
	} {
		edited, err := mustParse(t, before).Insert(nil, map[string]int{"new": 1})
		require.NoError(t, err, before)
		require.Equal(t, after, string(edited))
	}
}

func TestAnInsertedTextDoesNotTakeInTheBlankLinesBelowIt(t *testing.T) {
	t.Parallel()
	edited, err := mustParse(t, "env:\n\nb: 1\n").Insert([]string{"env"}, map[string]string{"A": "x\n\n"})
	require.NoError(t, err)
	require.Equal(t, "env:\n  A: \"x\\n\\n\"\n\nb: 1\n", string(edited))
}

func TestDeleteItemChangesOnlyTheLinesConcerned(t *testing.T) {
	t.Parallel()
	for before, after := range map[string]string{
		"keys:\n  -\n    name: a\n\n  # b\n  -\n    name:  b\n": "keys:\n\n  # b\n  -\n    name:  b\n",
		"keys:\n- |\n  a\n  # text\n# comment\n":                "keys:\n# comment\n",
		"keys: [a, b] # two\n\n# end\n":                         "keys: [b] # two\n\n# end\n",
		"keys: [a]\n":                                           "keys: []\n",
	} {
		edited, err := mustParse(t, handWritten+before).DeleteItem([]string{"keys"}, 0)
		require.NoError(t, err, before)
		require.Equal(t, handWritten+after, string(edited))
	}
}

func TestAnEditThatWouldChangeAnotherValueIsRefused(t *testing.T) {
	t.Parallel()
	// Without the second anchor, the alias would come to mean the first.
	const text = "first: &x 1\nservers:\n  a: &x 2\nlast: *x\n"
	_, err := mustParse(t, text).Delete([]string{"servers", "a"})
	require.ErrorIs(t, err, errByHand)
}

func TestAddedLinesEndAsTheFilesOwnDo(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ newline, before, after string }{
		{"\r", "---\na:  1\n...\n", "---\na:  1\nnew: 1\n...\n"},
		{"\r", "a: | # c\n  text", "a: |- # c\n  text\nnew: 1\n"},
		{"\r", "{\"a\": 1}\n", "{\n  \"a\": 1,\n  \"new\": 1\n}\n"},
		{"\u0085", "---\na:  1\n...\n", "---\na:  1\nnew: 1\n...\n"},
	} {
		doc := mustParse(t, strings.ReplaceAll(c.before, "\n", c.newline))
		edited, err := doc.Insert(nil, map[string]int{"new": 1})
		require.NoError(t, err, c.before)
		require.Equal(t, strings.ReplaceAll(c.after, "\n", c.newline), string(edited))
	}
}

func TestLineNumbersOutsideTheFileRefuseAnEdit(t *testing.T) {
	t.Parallel()
	var shift func(n *yaml.Node, by int)
	shift = func(n *yaml.Node, by int) {
		n.Line += by
		for _, child := range n.Content {
			shift(child, by)
		}
	}
	for _, text := range []string{"keys:\n- a\n- b\nlast: |\n  text", "keys: [a, b]\n"} {
		doc := mustParse(t, text)
		shift(doc.Tree, 100)
		_, err := doc.DeleteItem([]string{"keys"}, 0)
		require.ErrorIs(t, err, errByHand, text)
	}
}
