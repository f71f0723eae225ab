package secret

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func TestRedact(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ secrets, in, want string }{
		"plain":              {"sk-12345678", "a sk-12345678, sk-12345678", "a [runnel:redacted], [runnel:redacted]"},
		"short is no secret": {"1234567", "x 1234567 x", "x 1234567 x"},
		"trailing newline":   {"sk-12345678\n", "bad key sk-12345678.", "bad key [runnel:redacted]."},
		"bearer": {
			"Bearer abcdefgh", "Bearer abcdefgh or abcdefgh", "[runnel:redacted] or [runnel:redacted]",
		},
		"one inside another": {
			"abcdefgh|abcdefghijk", "abcdefghijk abcdefghij", "[runnel:redacted] [runnel:redacted]ij",
		},
		"overlapping": {"abcdefgh|efghijkl", "-abcdefghijkl-", "-[runnel:redacted]-"},
		"query": {
			"p@ss w/rd+1", "?k=p%40ss+w%2Frd%2B1&l=p%40ss%20w%2Frd%2B1", "?k=[runnel:redacted]&l=[runnel:redacted]",
		},
		"JSON escapes": {
			`a"b<c>/é\d`, `["a\"b<c>/é\\d","a\"b\u003cc\u003e/é\\d","a\"b<c>\/\u00e9\\d"]`,
			`["[runnel:redacted]","[runnel:redacted]","[runnel:redacted]"]`,
		},
		"JSON inside JSON": {
			`pass"word`, `{"text":"{\"k\":\"pass\\\"word\"}"}`, `{"text":"{\"k\":\"[runnel:redacted]\"}"}`,
		},
		"JSON number": {
			"12345678", `{"pin":912345678,"n":9007199254740993}`, `{"pin":"[runnel:redacted]","n":9007199254740993}`,
		},
		"begins in an escape": {"nabcdefg", `"x\nabcdefg"`, `"x[runnel:redacted]"`},
		"ends in an escape":   {`abcdefg\`, `"abcdefg\"x"`, `"[runnel:redacted]x"`},
		"is itself JSON":      {`{"k":"value"}`, `[{"k":"value"},1]`, `[{"[runnel:redacted]":"[runnel:redacted]"},1]`},
		"short once repaired": {"\xff\xff\xff\xff\xff\xffab", "k=%FF%FF%FF%FF%FF%FFab", "k=[runnel:redacted]"},
		"invalid UTF-8":       {"sk-12345678", "\xff sk-12345678", "\ufffd [runnel:redacted]"},
	} {
		r := New(strings.Split(c.secrets, "|")...)
		require.Equal(t, c.want, r.String(c.in), name)
		in := []byte(c.in)
		require.Equal(t, c.want, string(r.Bytes(in)), name)
		require.Equal(t, c.in, string(in), name)
	}
}

func TestNilOnlyRepairs(t *testing.T) {
	t.Parallel()
	var r *Redactor
	r.Add("abcdefgh")
	r.AddTransient("abcdefgh")
	require.Equal(t, "abcdefgh\ufffd", r.String("abcdefgh\xff"))
	require.Zero(t, r.Holdback("abc"))
}

func TestCleanTextDoesNotAllocate(t *testing.T) {
	r := New("sk-12345678")
	r.AddTransient("token-12345678")
	text := strings.Repeat("sk-1234567 é ", 100) + "sk-"
	raw := []byte(text)
	require.Zero(t, testing.AllocsPerRun(10, func() {
		r.String(text)
		r.Bytes(raw)
		r.Holdback(text)
		r.AddTransient("token-12345678")
	}))
}

func TestTransientsExpireUnlessRenewed(t *testing.T) {
	t.Parallel()
	r := New("lasting-secret")
	token := func(i int) string { return fmt.Sprintf("eyJhbGci.%06d", i) }
	const count = 2*generationValues + 100
	for i := range count {
		r.AddTransient(token(i))
		r.AddTransient("renewed-token")
	}
	for _, kept := range []string{
		"lasting-secret", "renewed-token", token(count - 1), token(count - generationValues),
	} {
		require.Equal(t, Mask, r.String(kept))
	}
	require.Equal(t, token(0), r.String(token(0)))
	require.LessOrEqual(t, len(r.index.sorted), 2*generationValues+1)
}

func TestConcurrentUse(t *testing.T) {
	t.Parallel()
	r := New()
	got := make([]string, 32)
	var group sync.WaitGroup
	for i := range got {
		group.Go(func() {
			r.Add(fmt.Sprintf("lasting-%02d", i))
			r.AddTransient(fmt.Sprintf("passing-%02d", i))
			got[i] = r.String(fmt.Sprintf("lasting-%02d passing-%02d", i, i))
		})
	}
	group.Wait()
	for _, text := range got {
		require.Equal(t, "[runnel:redacted] [runnel:redacted]", text)
	}
}

func TestHoldback(t *testing.T) {
	t.Parallel()
	r := New("sk-12345678", "xabcdefgx")
	for text, want := range map[string]int{
		"": 0, "hello": 0, "say s": 1, "say sk-1234567": 10, "say sk-12345678": 0, "sk-9": 0,
		"say xabcdefgx": 9, // its last byte could start it again
	} {
		require.Equal(t, want, r.Holdback(text), text)
	}
}

// Over two letters, secrets overlap and nest all the time.
func TestStreamedTextEqualsWholeText(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	word := func(n int) string {
		letters := make([]byte, n)
		for i := range letters {
			letters[i] = "xy"[random.IntN(2)]
		}
		return string(letters)
	}
	for range 300 {
		secrets := []string{word(8), word(9), word(12)}
		r := New(secrets...)
		text := word(20) + secrets[0] + word(5) + secrets[2] + word(40) + secrets[1]
		whole := r.String(text)
		for _, secret := range secrets {
			require.NotContains(t, whole, secret)
		}
		var sent, waiting string
		for text != "" {
			n := min(len(text), 1+random.IntN(6))
			waiting += text[:n]
			text = text[n:]
			ready := len(waiting) - r.Holdback(waiting)
			sent += r.String(waiting[:ready])
			waiting = waiting[ready:]
		}
		require.Equal(t, whole, sent+r.String(waiting))
	}
}

func TestHandler(t *testing.T) {
	t.Parallel()
	const key = "sk-12345678"
	text := key
	var out bytes.Buffer
	log := slog.New(New(key).Handler(slog.NewJSONHandler(&out, nil))).With("bound", key).WithGroup("g")
	log.Info("got "+key, "err", errors.New("bad "+key), slog.Group("in", "s", key), "raw", []byte(key),
		"deep", struct{ P *string }{&text}, "list", []int{1, 2}, "n", 3)
	_, got, _ := strings.Cut(out.String(), `"msg":`)
	require.Equal(t,
		`"got [runnel:redacted]","bound":"[runnel:redacted]","g":{"err":"bad [runnel:redacted]",`+
			`"in":{"s":"[runnel:redacted]"},`+
			`"raw":"W3J1bm5lbDpyZWRhY3RlZF0=","deep":"{\"P\":\"[runnel:redacted]\"}","list":[1,2],"n":3}}`+"\n", got)
}

func FuzzJSONStaysValid(f *testing.F) {
	f.Add(`{"a":[1234567890,true,"x\u00e9\n\"é"],"b":null}`, uint8(3), uint8(9))
	f.Add(`["\ud83d\ude00 é😀 long enough", -1.5e+10]`, uint8(5), uint8(20))
	f.Fuzz(func(t *testing.T, text string, from, length uint8) {
		start := min(int(from), len(text))
		got := New(text[start:min(start+int(length), len(text))]).String(text)
		require.True(t, utf8.ValidString(got))
		require.True(t, !json.Valid([]byte(text)) || json.Valid([]byte(got)), got)
	})
}

func BenchmarkCleanText(b *testing.B) {
	r := New("sk-12345678")
	for i := range 5000 {
		r.AddTransient(fmt.Sprintf("eyJhbGci.%06d", i))
	}
	text := strings.Repeat(`{"ticket":"the parcel never arrived","status":"open"}`, 100)
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		r.String(text)
	}
}
