package service

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"google.golang.org/protobuf/proto"
)

const (
	defaultPageSize = 50
	maxPageSize     = 500
	// itemOverhead is more than the tag and length that protobuf puts in front of each item of a list.
	itemOverhead = 8
)

// page is one page of a list. It is bounded in items and in bytes.
type page struct {
	size   int    // the most items
	cursor string // where the page begins; empty for the first
	query  string // the list's name and filters
	bytes  int    // the size of the items so far
}

// newPage reads a page token. A token holds a cursor and a checksum of the cursor and the query, so that
// a token that is damaged, or comes from another list, is refused and not misread.
func newPage(size int32, token string, query ...any) (*page, error) {
	if size < 0 {
		return nil, invalid("page_size", "must not be negative")
	}
	p := &page{size: min(cmp.Or(int(size), defaultPageSize), maxPageSize), query: fmt.Sprint(query...)}
	data, _ := base64.RawURLEncoding.DecodeString(token) // a token that does not decode fails the comparison below
	if len(data) > crc32.Size {
		p.cursor = string(data[crc32.Size:])
	}
	if p.token(p.cursor) != token {
		return nil, invalid("page_token", "is not the next_page_token of this list with these filters")
	}
	return p, nil
}

// token returns the token of the page that begins at a cursor. An empty cursor gives an empty token.
func (p *page) token(cursor string) string {
	if cursor == "" {
		return ""
	}
	sum := binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE([]byte(p.query+cursor)))
	return base64.RawURLEncoding.EncodeToString(append(sum, cursor...))
}

// makeRoom counts an item's bytes and reports whether the page can take it. The first item always
// fits, so that paging always advances.
func (p *page) makeRoom(item proto.Message) bool {
	isFirst := p.bytes == 0
	p.bytes += proto.Size(item) + itemOverhead
	return isFirst || p.bytes <= maxReply
}
