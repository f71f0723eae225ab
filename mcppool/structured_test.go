package mcppool_test

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/mcppool"
)

func TestStructuredContentIsSaidOnce(t *testing.T) {
	t.Parallel()
	const orders = `{"orders":[{"id":9007199254740993,"price":5.0,"to":"é"}]}`
	const reformatted = "{\n  \"orders\": [{\"to\": \"\\u00e9\", \"price\": 5, \"id\": 9007199254740993}]\n}"
	for name, test := range map[string]struct {
		texts      []string
		structured string
		text, data string // "" means that the texts, or the structured content, come out unchanged
	}{
		"a summary": {texts: []string{"2 orders"}, structured: orders, text: "2 orders\n" + orders},
		"a summary and space": {
			texts:      []string{"2"},
			structured: "{ \"a\": 1,\n\"b\": 2 }",
			text:       "2\n" + `{"a":1,"b":2}`,
			data:       `{"a":1,"b":2}`,
		},
		"no text":          {structured: orders, text: orders},
		"an empty text":    {texts: []string{""}, structured: orders, text: orders},
		"the same bytes":   {texts: []string{orders}, structured: orders},
		"other formatting": {texts: []string{reformatted}, structured: orders},
		"a second block":   {texts: []string{"2 orders {sic}", reformatted}, structured: orders},
		"a code fence":     {texts: []string{"Found:\n```json\n" + reformatted + "\n```"}, structured: orders},
		"a wrapped text": {
			texts:      []string{"a \"b\"\n"},
			structured: `{"result":"a \"b\"\n"}`,
			data:       `"a \"b\"\n"`,
		},
		"a wrapped number": {texts: []string{"5"}, structured: `{"result":5.0}`, data: `5.0`},
		"a wrapped object": {texts: []string{reformatted}, structured: `{"result":` + orders + `}`, data: orders},
		"a wrapped list":   {texts: []string{"[1, 2]"}, structured: `{"entities":[1,2]}`, data: `[1,2]`},
		"an empty list":    {texts: []string{"[]"}, structured: `{"result":[]}`, data: `[]`},
		"a block an item": {
			texts:      []string{`{"a": 1}`, "b"},
			structured: `{"result":[{"a":1},"b"]}`,
			data:       `[{"a":1},"b"]`,
		},
		"a list of one":   {texts: []string{`{"a": 1}`}, structured: `{"result":[{"a":1}]}`, data: `[{"a":1}]`},
		"an item too few": {texts: []string{"a"}, structured: `{"result":[1,2]}`, text: "a\n" + `{"result":[1,2]}`},
		"more than the text": {
			texts:      []string{"body"},
			structured: `{"path":"/a","text":"body"}`,
			text:       `{"path":"/a","text":"body"}`,
		},
		"a number in words": {texts: []string{"5 or so"}, structured: `{"n":5}`, text: "5 or so\n" + `{"n":5}`},
		"rounded digits": {
			texts: []string{`{"id":9007199254740992}`}, structured: `{"id":9007199254740993}`,
			text: `{"id":9007199254740992}` + "\n" + `{"id":9007199254740993}`,
		},
	} {
		var blocks []map[string]string
		for _, text := range test.texts {
			blocks = append(blocks, map[string]string{"type": "text", "text": text})
		}
		content, err := json.Marshal(blocks)
		require.NoError(t, err)
		result, err := mcppool.ParseResult(
			[]byte(`{"content":` + string(content) + `,"structuredContent":` + test.structured + `}`))
		require.NoError(t, err, name)

		text, data := result.WithData()
		require.Equal(t, cmp.Or(test.text, strings.Join(test.texts, "\n")), text, name)
		require.Equal(t, cmp.Or(test.data, test.structured), string(data), name)
	}
}

func TestAResultWithoutStructuredContentHasNoData(t *testing.T) {
	t.Parallel()
	for _, rest := range []string{``, `,"_meta":{}`, `,"structuredContent":null`, `,"structuredContent":{}`} {
		result, err := mcppool.ParseResult([]byte(`{"content":[{"type":"text","text":"done"}]` + rest + `}`))
		require.NoError(t, err)
		text, data := result.WithData()
		require.Equal(t, "done", text)
		require.Nil(t, data)
	}
}

func TestAnImageIsNotRepeatedAsText(t *testing.T) {
	t.Parallel()
	const blocks = `[{"type":"image","mimeType":"image/png","data":"aGk="}]`
	result, err := mcppool.ParseResult(
		[]byte(`{"content":` + blocks + `,"structuredContent":{"content":` + blocks + `}}`))
	require.NoError(t, err)
	text, _ := result.WithData()
	require.Empty(t, text)
	require.Len(t, result.Media, 1)
}

func TestTheDataOfABlockIsLeftOutOfTheText(t *testing.T) {
	t.Parallel()
	encoded := strings.Repeat("ab/+", 30) + "aGk="
	image := `{"type":"image","mimeType":"image/png","data":"` + encoded + `"}`
	const chart, shown = `,{"type":"text","text":"chart"}`, `{"image":["[binary data]"],"w":3.0,"other":"aGk="}`
	structured := func(spelling string) string { return strings.Replace(shown, "[binary data]", spelling, 1) }
	for name, test := range map[string]struct{ blocks, spelling, want string }{
		"alone":         {image, encoded, shown},
		"beside a text": {image + chart, encoded, "chart\n" + shown},
		"also as a text": {
			image + `,{"type":"text","text":` + strconv.Quote(structured(encoded)) + `}`, encoded, shown,
		},
		"in words": {
			image + `,{"type":"text","text":"see ` + encoded + `."}`, encoded, "see [binary data].\n" + shown,
		},
		"a resource":     {`{"type":"resource","resource":{"uri":"a:b","blob":"` + encoded + `"}}`, encoded, shown},
		"a short sound":  {`{"type":"audio","data":"YQ=="}`, "YQ==", shown},
		"with escapes":   {image, strings.NewReplacer("/", `\/`, "+", `\u002B`).Replace(encoded), shown},
		"in lines":       {image, encoded[:76] + `\n` + encoded[76:] + `\n`, shown},
		"unpadded":       {image, strings.TrimRight(encoded, "="), shown},
		"as a URL":       {image, "data:image/png;base64," + encoded, shown},
		"an empty block": {`{"type":"image","data":""}`, "", structured("")},
	} {
		raw := `{"content":[` + test.blocks + `],"structuredContent":` + structured(test.spelling) + `}`
		result, err := mcppool.ParseResult([]byte(raw))
		require.NoError(t, err, name)
		text, data := result.WithData()
		require.Equal(t, test.want, text, name)
		require.Equal(t, structured(test.spelling), string(data), "a program gets it all")
	}
}
