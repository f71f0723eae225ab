package wire

import (
	json "github.com/goccy/go-json"

	"github.com/runnel-dev/runnel/internal/model"
)

// Block is one piece of a turn as its provider wants it back.
//
// A call is kept as a place with the provider's extra fields, and is written anew from the message.
// That way its ID, name and arguments get the same repairs as any other call's.
type Block struct {
	Call bool `json:"call"`
	JSON Raw  `json:"json"` // the block; for a call, an object of extra members or nothing
}

// Native encodes the blocks of a turn. They are replayed only under the same binding, which names
// whatever their signatures depend on.
func Native(binding string, blocks []Block) []byte {
	var j JSON
	j.Raw(`{"binding":`).Str(binding).Raw(`,"blocks":[`)
	for _, b := range blocks {
		j.Next("{")
		if b.Call {
			j.Raw(`"call":true`)
		}
		if len(b.JSON) > 0 {
			j.Next(`"json":`).Bytes(b.JSON)
		}
		j.Raw("}")
	}
	return j.Raw("]}").B
}

// Blocks returns the native blocks of m, with one place for each of its calls. It returns nil if
// there are none that fit, and the message is then written from its text and calls.
func Blocks(m *model.Message, binding string) []Block {
	if len(m.Native) == 0 {
		return nil
	}
	var native struct {
		Binding string  `json:"binding"`
		Blocks  []Block `json:"blocks"`
	}
	if json.Unmarshal(m.Native, &native) != nil || native.Binding != binding {
		return nil
	}
	calls := 0
	for _, b := range native.Blocks {
		if b.Call {
			calls++
		}
	}
	if calls != len(m.Calls) {
		return nil
	}
	return native.Blocks
}

// Replay appends blocks as array elements, and has writeCall fill each call's place.
func (j *JSON) Replay(blocks []Block, calls []model.Call, writeCall func(j *JSON, c model.Call, extra []byte)) {
	for _, b := range blocks {
		if b.Call {
			writeCall(j, calls[0], b.JSON)
			calls = calls[1:]
		} else {
			j.Next("").Bytes(b.JSON)
		}
	}
}
