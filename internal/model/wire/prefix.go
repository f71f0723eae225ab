package wire

import (
	"hash/crc32"
	"strconv"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
)

// Prefix is a running checksum of a body. Claude signs a thinking block with all that came before
// it, and rejects it after any change to that, even one of ours such as a schema added to the
// system text. So a turn's blocks are bound to the checksum, and left out when it differs.
type Prefix struct {
	Label string // whatever else the signatures depend on

	sum    uint32
	length int
}

// Binding returns that of a turn which follows what j holds now. Between calls, j may only grow.
func (p *Prefix) Binding(j *rawjson.Builder) string {
	p.sum, p.length = crc32.Update(p.sum, crc32.IEEETable, j.Bytes()[p.length:]), j.Len()
	return p.Label + " " + strconv.Itoa(p.length) + " " + strconv.FormatUint(uint64(p.sum), 16)
}
