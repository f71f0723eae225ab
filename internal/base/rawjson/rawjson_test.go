package rawjson_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
)

// Stored checksums of request bodies were made with gjson's escapes, so ours must be the same to the byte.
func FuzzStringsAreEscapedAsGJSONDoes(f *testing.F) {
	var everyByte []byte
	for c := range 256 {
		everyByte = append(everyByte, byte(c))
	}
	for _, seed := range []string{
		"", "plain", `"`, string(everyByte), "a<b>&\"c\"\n", "é😀\u2028x\u2029\uFFFD", "cut \xe2\x82", "\xed\xa0\x80",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		want := string(gjson.AppendJSONString(nil, text))
		require.Equal(t, want, rawjson.Quote(text))
		require.Equal(t, want, `"`+rawjson.Escape(text)+`"`)
	})
}

func TestBuilderPutsCommasBetweenItemsAndKeepsRawBytes(t *testing.T) {
	t.Parallel()
	var b rawjson.Builder
	require.Nil(t, b.Bytes())
	b.Next("{").Members(nil).Members([]byte("{}")).Key(`a"`).Raw("[")
	b.Comma().Int(-1).Comma().Float(0.5).Comma().Bool(true).Next("9007199254740993.0").Raw("]")
	b.Members([]byte(`{"z": "<", "b":1}`)).Key("data").Base64([]byte("hi")).Raw("}")
	b.Reopen("}").Key("url").DataURL(`a/"`, []byte("hi")).Raw("}")
	require.Equal(t,
		`{"a\"":[-1,0.5,true,9007199254740993.0],"z": "<", "b":1,"data":"aGk=","url":"data:a/\";base64,aGk="}`,
		string(b.Bytes()))
	require.Equal(t, "[]", rawjson.Array(nil))
	require.Equal(t, `[1.0,"a"]`, rawjson.Array([]string{"1.0", `"a"`}))
}

func TestObject(t *testing.T) {
	t.Parallel()
	var empty rawjson.Object
	require.Equal(t, "{}", string(empty.Merge(nil).Close()))
	other := empty.Member(gjson.Parse(`"\u0062"`), gjson.Parse("1.50"))
	require.Equal(t, `{"\u0062":1.50}`, string(empty.Merge(other).Close()))
	require.Equal(t, `{"a":"[","\u0062":1.50,"c":{ }}`,
		string(empty.String("a", "[").Merge(other).Raw("c", []byte("{ }")).Close()))
}

func TestWellEncoded(t *testing.T) {
	t.Parallel()
	for in, want := range map[string]bool{
		`"\ud83d\ude00 \u00e9\n"`: true, `"\\ud83d"`: true,
		`"\ud83d"`: false, `"\ude00\ud83d"`: false, `"\ud83d\n"`: false, `"\ud83dude00"`: false, "\"\xe2M\"": false,
	} {
		require.Equal(t, want, rawjson.WellEncoded(in), in)
	}
}
