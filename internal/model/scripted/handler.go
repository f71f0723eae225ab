package scripted

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/model"
)

const maxBody = 64 << 20

// Handler serves a script. It recognizes the protocol by the end of the path, so any base URL will do.
type Handler struct {
	Script   Script
	Rejected func(error) // if set, is told of each request that broke a protocol's rules
}

// protocol is the server side of one wire protocol. A new value serves each request.
type protocol interface {
	// read fills in c from its Body and Header, checking the rules peculiar to the protocol.
	read(c *Conversation) error
	// write streams a turn.
	write(s *stream, r Reply)
	// errorBody returns the body of an HTTP error.
	errorBody(r Reply) object
}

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

// route returns the protocol that a request is in, or nil, and notes its name in c.
func route(r *http.Request, c *Conversation) protocol {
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
