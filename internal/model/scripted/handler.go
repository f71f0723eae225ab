package scripted

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/runnel-dev/runnel/internal/model"
)

const maxBody = 64 << 20

// Handler serves a script. It tells the protocol by the end of the path, so any base URL will do.
type Handler struct {
	Script   Script
	Rejected func(error) // if set, is told of each request that broke a protocol's rules
}

// exchange is one request and its reply in some protocol.
type exchange interface {
	// read fills in c from its Body and Header, checking the rules peculiar to the protocol.
	read(c *Conversation) error
	write(s *stream, r Reply)
	errorBody(r Reply) object
}

type object = map[string]any

func (h Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := Conversation{Path: r.URL.RequestURI(), Header: r.Header}
	x := route(r, &c)
	if x == nil || r.Method != http.MethodPost {
		http.NotFound(w, r)
		return
	}
	var err error
	c.Body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err != nil {
		http.Error(w, err.Error(), http.StatusRequestEntityTooLarge)
		return
	}
	err = x.read(&c)
	if err == nil {
		err = checkConversation(&c)
	}
	var reply Reply
	if err == nil {
		reply = complete(h.Script(r.Context(), c))
	} else {
		reply = Fail(http.StatusBadRequest, err.Error())
		if h.Rejected != nil {
			h.Rejected(fmt.Errorf("%s: %w", c.Protocol, err))
		}
	}

	maps.Copy(w.Header(), reply.Header)
	if reply.Status != 0 {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(reply.Status)
		_, _ = w.Write(marshal(x.errorBody(reply)))
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	x.write(&stream{w: w, newline: "\n"}, reply)
}

func route(r *http.Request, c *Conversation) exchange {
	if x := routeCloud(r, c); x != nil {
		return x
	}
	switch path := r.URL.Path; {
	case strings.HasSuffix(path, "/chat/completions"):
		c.Protocol = "openai-chat"
		return &chat{}
	case strings.HasSuffix(path, "/responses"):
		c.Protocol = "openai-responses"
		if r.Header.Get("Originator") != "" {
			return &codex{}
		}
		return &responses{}
	case strings.HasSuffix(path, "/v1/messages"):
		c.Protocol = "anthropic"
		if r.Header.Get("X-App") == "cli" {
			return &claudeCode{}
		}
		return &anthropic{}
	case strings.HasSuffix(path, ":streamGenerateContent") && r.URL.Query().Get("alt") == "sse":
		c.Protocol = "gemini"
		_, c.Model, _ = strings.Cut(strings.TrimSuffix(path, ":streamGenerateContent"), "/models/")
		return &gemini{}
	}
	return nil
}

// complete fills in what a script may leave out.
func complete(r Reply) Reply {
	r.Usage = cmp.Or(r.Usage, DefaultUsage)
	r.Calls = slices.Clone(r.Calls)
	for i, c := range r.Calls {
		r.Calls[i] = model.Call{
			ID:        cmp.Or(c.ID, newID("call")),
			Name:      model.Alias(c.Name),
			Arguments: cmp.Or(c.Arguments, "{}"),
		}
	}
	return r
}

func newID(kind string) string { return kind + "_" + rand.Text() }

// stream writes server-sent events. A client that has left is no concern of a script's.
type stream struct {
	w       http.ResponseWriter
	newline string
	wrap    func(event object) // if set, writes typed events in another framing
}

func (s *stream) data(v object) { s.raw(marshal(v)) }

func (s *stream) raw(data []byte) { _, _ = fmt.Fprintf(s.w, "data: %s%s%[2]s", data, s.newline) }

// typed writes an event that is named both in its header and in its data.
func (s *stream) typed(kind string, v object) {
	v["type"] = kind
	if s.wrap != nil {
		s.wrap(v)
		return
	}
	_, _ = fmt.Fprintf(s.w, "event: %s%s", kind, s.newline)
	s.data(v)
}

// chunks writes the reply's text through write.
func (s *stream) chunks(r Reply, write func(string)) {
	for i, chunk := range r.Chunks {
		write(chunk)
		_ = http.NewResponseController(s.w).Flush()
		if r.After != nil {
			r.After(i)
		}
	}
}

// halves splits s, so that a client has to join it.
func halves(s string) []string {
	middle := len(s) / 2
	for middle > 0 && !utf8.RuneStart(s[middle]) {
		middle--
	}
	return []string{s[:middle], s[middle:]}
}

func marshal(v any) []byte {
	var b bytes.Buffer
	e := json.NewEncoder(&b)
	e.SetEscapeHTML(false)
	if err := e.Encode(v); err != nil {
		panic(err) // the values are ours, and raw ones are checked first
	}
	return bytes.TrimSpace(b.Bytes())
}

// unmarshal rejects fields that v lacks, as the real APIs do.
func unmarshal(data []byte, v any) error {
	if !utf8.Valid(data) || !json.Valid(data) {
		return errors.New("the body is not valid JSON")
	}
	d := json.NewDecoder(bytes.NewReader(data))
	d.DisallowUnknownFields()
	return d.Decode(v)
}

// sign seals reasoning to a binding. It needs no state, so a restarted server knows its signatures.
func sign(binding, reasoning string) string {
	sum := sha256.Sum256([]byte(binding + "\x00" + reasoning))
	return base64.StdEncoding.EncodeToString(append(sum[:], reasoning...))
}

// verify checks a signature and notes its reasoning as replayed.
func (c *Conversation) verify(binding, signature string) (reasoning string, err error) {
	sealed, _ := base64.StdEncoding.DecodeString(signature)
	reasoning = string(sealed[min(len(sealed), sha256.Size):])
	if signature != sign(binding, reasoning) {
		return "", errors.New("invalid signature: it is missing, altered or from another conversation")
	}
	if reasoning != "" {
		c.Replayed = append(c.Replayed, reasoning)
	}
	return reasoning, nil
}
