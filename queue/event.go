package queue

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// The numbers of store.v1.Entry.event, and of runnel.v1.Event.run_id and sequence.
const eventField, runIDField, sequenceField = 1, 1, 2

// Event is an event as watchers get it. They share it, and must not change it.
type Event struct {
	*runnelv1.Event
	entry []byte // as stored, if that is at hand
}

// Marshal encodes the event. It reuses the stored bytes, so an event is encoded once however many
// watch it.
func (e Event) Marshal() ([]byte, error) {
	number, _, n := protowire.ConsumeTag(e.entry)
	if number != eventField {
		return proto.Marshal(e.Event)
	}
	stored, _ := protowire.ConsumeBytes(e.entry[n:])
	b := make([]byte, 0, len(e.GetRunId())+len(stored)+16)
	b = protowire.AppendString(protowire.AppendTag(b, runIDField, protowire.BytesType), e.GetRunId())
	b = protowire.AppendVarint(protowire.AppendTag(b, sequenceField, protowire.VarintType), uint64(e.GetSequence()))
	return append(b, stored...), nil
}
