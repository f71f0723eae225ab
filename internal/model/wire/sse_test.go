package wire

import (
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
)

func readEvents(src io.Reader) ([][2]string, error) {
	r := newEventReader(src)
	defer r.release()
	var events [][2]string
	for {
		name, data, err := r.next()
		if errors.Is(err, io.EOF) {
			return events, nil
		}
		if err != nil {
			return events, err
		}
		events = append(events, [2]string{string(name), string(data)})
	}
}

var lineEnds = regexp.MustCompile("\r\n|\r|\n")

// plainEvents follows the standard's steps with the whole stream in hand.
func plainEvents(stream string) (events [][2]string) {
	lines := lineEnds.Split(strings.TrimPrefix(stream, "\uFEFF"), -1)
	var name string
	var data []string
	for _, line := range lines[:len(lines)-1] {
		key, value, _ := strings.Cut(line, ":")
		value = strings.TrimPrefix(value, " ")
		switch {
		case line == "":
			if joined := strings.Join(data, "\n"); joined != "" {
				events = append(events, [2]string{name, strings.ToValidUTF8(joined, "\uFFFD")})
			}
			name, data = "", nil
		case key == "event":
			name = value
		case key == "data":
			data = append(data, value)
		}
	}
	return events
}

const sample = "\uFEFFdata: a\r\ndata:  b\r\n\r\n: comment\nevent: ping\n\nevent:e\rid: 1\rdata:\xe2M\r\rdata: cut\n"

func TestEvents(t *testing.T) {
	t.Parallel()
	events, err := readEvents(strings.NewReader(sample))
	require.NoError(t, err)
	require.Equal(t, [][2]string{{"", "a\n b"}, {"e", "\uFFFDM"}}, events)
}

func TestEventSizeIsBounded(t *testing.T) {
	t.Parallel()
	line := "data: " + strings.Repeat("x", 1<<20)
	for _, endless := range []string{line, line + "\n"} {
		_, err := readEvents(strings.NewReader(strings.Repeat(endless, 17)))
		require.ErrorContains(t, err, "larger than 16 MiB")
	}
	events, err := readEvents(strings.NewReader(strings.Repeat(line+"\n\n", 17)))
	require.NoError(t, err)
	require.Len(t, events, 17)
}

func FuzzEvents(f *testing.F) {
	f.Add(sample, uint(9))
	f.Add("data\n\ndata\ndata\n\n{\"error\":1}", uint(0))
	f.Fuzz(func(t *testing.T, stream string, split uint) {
		split %= uint(len(stream) + 1)
		for _, src := range []io.Reader{
			iotest.OneByteReader(strings.NewReader(stream)),
			iotest.DataErrReader(io.MultiReader(strings.NewReader(stream[:split]), strings.NewReader(stream[split:]))),
		} {
			events, err := readEvents(src)
			require.NoError(t, err)
			require.Equal(t, plainEvents(stream), events)
		}
	})
}

// FuzzJSON holds the fast JSON libraries to what the standard one does.
func FuzzJSON(f *testing.F) {
	for _, seed := range []string{
		`{"s":"\ud83d\ude00 \ud83d\u0041 \u0000\/","r":{"n":9007199254740993}}`, `{"x":[1,,]}`, `{"s":"\q"}`,
		`{"s":"a"`, `{"r":1e999} x`, "\xe2M\x00<",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, in string) {
		var text string
		require.NoError(t, json.Unmarshal(new(rawjson.Builder).String(in).Bytes(), &text))
		require.Equal(t, string([]rune(in)), text)
		if !utf8.ValidString(in) {
			return // events are repaired before they are decoded
		}
		var got, want struct {
			S string `json:"s"`
			R Raw    `json:"r"`
		}
		data := []byte(in)
		err, wantErr := Decode(data, &got), json.Unmarshal(data, &want)
		clear(data) // as the next event would
		require.Equal(t, wantErr == nil, err == nil, "%v, %v", wantErr, err)
		if err == nil {
			require.Equal(t, want, got)
		}
	})
}
