// Package peers carries messages between Runnel's processes, over the store's subscription. A peer
// request goes to one worker and has a reply. An announcement goes to every process and has none.
// Nothing is stored, so a process that is cut off from Redis misses what is sent meanwhile.
//
// messages.go lists the messages. One that only a single package uses is declared in that package.
package peers

import (
	"embed"
	"encoding/json"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/store"
)

//go:embed lua
var luaFiles embed.FS

var script = store.NewScript(store.Source{Dir: "internal/fleet/peers", Files: luaFiles})

// Peers is a process's means of reaching the others. It is safe for concurrent use.
type Peers struct {
	store  *store.Store
	runner *store.Runner

	listeners sync.Map // an announcement's topic -> func(body string)
	handlers  sync.Map // a request's topic -> handler
	awaited   sync.Map // a request's number -> chan store.Frame
}

// New returns a Peers that works until the store is closed.
func New(s *store.Store) *Peers {
	p := &Peers{store: s, runner: s.First().Runner(script)}
	s.First().Listen(store.Listener{Frame: p.receiveFrame})
	for _, partition := range s.Partitions() { // a script can announce something in any partition
		partition.Listen(store.Listener{Broadcast: p.receiveAnnouncement})
	}
	return p
}

// Node returns this process's ID, which is also its ID as a worker.
func (p *Peers) Node() string { return p.store.Node() }

// encode writes a protobuf message as protobuf, and anything else as JSON.
func encode(message any) ([]byte, error) {
	if message, ok := message.(proto.Message); ok {
		return proto.Marshal(message)
	}
	return json.Marshal(message)
}

// decode reads what encode has written.
func decode[Message any](body string) (Message, error) {
	var message Message
	if kind, ok := any(message).(proto.Message); ok {
		decoded := kind.ProtoReflect().New().Interface()
		return decoded.(Message), proto.Unmarshal([]byte(body), decoded)
	}
	err := json.Unmarshal([]byte(body), &message)
	return message, err
}
