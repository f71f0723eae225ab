package wire

import (
	"hash/crc32"
	"strconv"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
)

// Prefix is a running checksum of a request's body. Claude signs a thinking block together with all that
// came before it, and rejects the block after any change to that, even a change of ours such as a schema
// added to the system text. So a turn's blocks are stored with the checksum, and left out when it differs.
type Prefix struct {
	Label string // names anything outside the body that the signatures depend on, such as the model

	sum    uint32
	length int // how much of the body sum covers
}

// Binding returns the binding (see [Native]) of a turn that would follow the body as it is now.
// Between calls, the body may only grow.
func (p *Prefix) Binding(body *rawjson.Builder) string {
	p.sum = crc32.Update(p.sum, crc32.IEEETable, body.Bytes()[p.length:])
	p.length = body.Len()
	return p.Label + " " + strconv.Itoa(p.length) + " " + strconv.FormatUint(uint64(p.sum), 16)
}
