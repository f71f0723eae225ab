package providers_test

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/providers"
	"github.com/runnel-dev/runnel/internal/model/scripted"
)

// record returns the stream that the scripted server sends for reply.
func record(t testing.TB, kind string, reply scripted.Reply) string {
	streams := make(chan string, 1)
	p := serve(t, providers.Config{Type: kind}, func(w http.ResponseWriter, r *http.Request) {
		recorder := httptest.NewRecorder()
		scripted.Handler{Script: scripted.Steps(reply)}.ServeHTTP(recorder, r)
		streams <- recorder.Body.String()
		maps.Copy(w.Header(), recorder.Header())
		_, _ = recorder.Body.WriteTo(w)
	})
	_, err := p.Stream(t.Context(), newRequest(), nil)
	require.NoError(t, err)
	return <-streams
}

// measure times whole turns with no network, and reports the time for each of units.
func measure(b *testing.B, reply scripted.Reply, req *model.Request, units int, unit string) {
	for _, kind := range providers.Types() {
		b.Run(kind, func(b *testing.B) {
			p := (&canned{stream: record(b, kind, reply)}).provider(kind, "")
			b.ReportAllocs()
			for b.Loop() {
				if _, err := p.Stream(b.Context(), req, func(model.Delta) {}); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*units), "ns/"+unit)
		})
	}
}

func BenchmarkText(b *testing.B) {
	words := make([]string, 64)
	for i := range words {
		words[i] = fmt.Sprint("w", i, " ")
	}
	measure(b, scripted.Say(words...), newRequest(), len(words), "chunk")
}

func BenchmarkCall(b *testing.B) {
	req := newRequest()
	req.Tools = toolset("get_ticket", "get_order")
	measure(b, scripted.Call("get_ticket", `{"ticket_id":"T-100"}`), req, 1, "call")
}

func BenchmarkHistory(b *testing.B) {
	for _, turns := range []int{10, 1000} {
		req := newRequest()
		for range turns {
			c := model.Call{ID: "repeated", Name: "get_ticket", Arguments: `{"ticket_id":"T-100"}`}
			req.Messages = append(req.Messages, assistant("", c), result(c, strings.Repeat("some text\n", 50)))
		}
		b.Run(fmt.Sprint(turns), func(b *testing.B) { measure(b, scripted.Say("ok"), req, turns, "turn") })
	}
}

// BenchmarkRealSize is the last turn of a run of the size of real work: two results of 20 KB go in, and an answer
// of 400 tokens comes out.
func BenchmarkRealSize(b *testing.B) {
	const record = `{"id":123456789,"at":"2026-12-01T10:00:00Z",` +
		`"note":"the parcel was late and is not with the courier for delivery to the store or depot"}` + "\n"
	req := newRequest()
	for _, id := range []string{"first", "second"} {
		c := model.Call{ID: id, Name: "get_ticket", Arguments: `{"ticket_id":"T-100"}`}
		req.Messages = append(req.Messages, assistant("", c), result(c, strings.Repeat(record, 20_000/len(record))))
	}
	words := make([]string, 400)
	for i := range words {
		words[i] = fmt.Sprint("w", i, " ")
	}
	measure(b, scripted.Say(words...), req, 1, "turn")
}
