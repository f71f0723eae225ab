package wire

import (
	json "github.com/goccy/go-json"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/model"
)

// Block is one piece of a turn as its provider wants it back.
//
// The block of a call only marks where the call stood, and holds any extra members that the provider gave it.
// The call itself is written from the message, so that its ID, name and arguments are repaired like any other's.
type Block struct {
	Call  bool `json:"call"`
	Plain bool `json:"plain"` // unsigned reasoning, which only some servers get back
	JSON  Raw  `json:"json"`  // the block; for a call, an object of extra members or nothing
}

// NoReasoning stands in for the reasoning of a turn that had none, where a server demands some.
const NoReasoning = " "

// Native encodes the blocks of a turn for [model.Response.Native]. The binding is a string that names all that
// their signatures depend on, such as the protocol and the model. [Blocks] returns them only for the same binding.
func Native(binding string, blocks []Block) []byte {
	var j rawjson.Builder
	j.Raw(`{"binding":`).String(binding).Raw(`,"blocks":[`)
	for _, b := range blocks {
		j.Next("{")
		if b.Call {
			j.Raw(`"call":true`)
		}
		if b.Plain {
			j.Next(`"plain":true`)
		}
		if len(b.JSON) > 0 {
			j.Next(`"json":`).RawBytes(b.JSON)
		}
		j.Raw("}")
	}
	return j.Raw("]}").Bytes()
}

// Blocks returns the native blocks of m, which include one for each of its calls. It returns nil if
// there are none with this binding, and the adapter then writes the message from its text and calls.
func Blocks(m *model.Message, binding string) []Block {
	return readBlocks(m.Native, m, func(stored string) bool { return stored == binding })
}

// UnboundBlocks is like [Blocks], but also returns blocks whose conversation has changed since, and
// takes any binding that fits. The adapter must leave out what a signature ties to the conversation.
func UnboundBlocks(m *model.Message, fits func(binding string) bool) []Block {
	if len(m.Native) > 0 {
		return readBlocks(m.Native, m, fits)
	}
	return readBlocks(m.Unbound, m, fits)
}

func readBlocks(encoded []byte, m *model.Message, fits func(binding string) bool) []Block {
	if len(encoded) == 0 {
		return nil
	}
	var native struct {
		Binding string  `json:"binding"`
		Blocks  []Block `json:"blocks"`
	}
	if json.Unmarshal(encoded, &native) != nil || !fits(native.Binding) {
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

// CallWriter writes a call in a protocol's form. extra is the JSON of the call's [Block], and may be nil.
type CallWriter func(j *rawjson.Builder, c model.Call, extra []byte)

// Replay appends blocks as array elements, and has writeCall write the next call at each call's block.
func Replay(j *rawjson.Builder, blocks []Block, calls []model.Call, writeCall CallWriter) {
	for _, b := range blocks {
		if b.Call {
			writeCall(j, calls[0], b.JSON)
			calls = calls[1:]
		} else {
			j.Comma().RawBytes(b.JSON)
		}
	}
}
