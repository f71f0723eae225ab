package api

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/agent"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const (
	defaultPageSize = 50
	maxPageSize     = 500

	// maxReply leaves room under the 4 MiB that a gRPC client accepts by default.
	maxReply = 3<<20 + 512<<10

	// What a list keeps of each run.
	listedText  = 2 << 10
	listedCalls = 32
)

// page is one page of a list, bounded in items and in bytes.
type page struct {
	size   int
	cursor string
	query  string
	bytes  int
}

// newPage reads a token. A token holds a cursor and a checksum over it and the query, so that a
// damaged one, or one from another list, is refused and not misread.
func newPage(size int32, token string, query ...any) (*page, error) {
	if size < 0 {
		return nil, invalid("page_size", "must not be negative")
	}
	p := &page{size: min(cmp.Or(int(size), defaultPageSize), maxPageSize), query: fmt.Sprint(query...)}
	if token != "" {
		if data, _ := base64.RawURLEncoding.DecodeString(token); len(data) > crc32.Size { // a bad one fails below
			p.cursor = string(data[crc32.Size:])
		}
		if p.token(p.cursor) != token {
			return nil, invalid("page_token", "is not the next_page_token of this list with these filters")
		}
	}
	return p, nil
}

func (p *page) token(cursor string) string {
	if cursor == "" {
		return ""
	}
	sum := binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE([]byte(p.query+cursor)))
	return base64.RawURLEncoding.EncodeToString(append(sum, cursor...))
}

// fits counts an item against the page's size. The first always fits.
func (p *page) fits(item proto.Message) bool {
	empty := p.bytes == 0
	p.bytes += proto.Size(item) + 8
	return empty || p.bytes <= maxReply
}

// cut shortens a text and notes that it did.
func cut(text *string, limit int, abridged *bool) {
	if len(*text) > limit {
		*text, *abridged = agent.Cut(*text, limit), true
	}
}

func cutCall(call *runnelv1.ToolCall, limit int, abridged *bool) {
	cut(&call.ArgumentsJson, limit, abridged)
	cut(&call.InputRequestJson, limit, abridged)
	cut(&call.Name, max(limit, maxName), abridged)
	if result := call.GetResult(); result != nil && len(result.GetText()) > limit {
		cut(&result.Text, limit, abridged)
		result.Truncated = true
	}
}

// abridge cuts every text of a run, and keeps its latest calls.
func abridge(run *runnelv1.Run, text, calls int) *runnelv1.Run {
	cut(&run.Input, text, &run.Abridged)
	cut(&run.Output, text, &run.Abridged)
	if extra := len(run.GetToolCalls()) - calls; extra > 0 {
		run.ToolCalls, run.Abridged = run.ToolCalls[extra:], true
	}
	for _, call := range run.GetToolCalls() {
		cutCall(call, text, &run.Abridged)
	}
	return run
}

// fit cuts as little as it must for a run to fit a reply. Finished calls give way first. The
// output never does, nor the arguments that someone is asked to approve.
func fit(run *runnelv1.Run) *runnelv1.Run {
	for limit := 256 << 10; limit >= 64 && proto.Size(run) > maxReply; limit /= 4 {
		for _, call := range run.GetToolCalls() {
			if call.GetResult() != nil {
				cutCall(call, limit, &run.Abridged)
			} else {
				cut(&call.InputRequestJson, limit, &run.Abridged)
			}
		}
	}
	for proto.Size(run) > maxReply && len(run.GetToolCalls()) > 0 {
		run.ToolCalls, run.Abridged = run.ToolCalls[(len(run.ToolCalls)+3)/4:], true
	}
	return run
}
