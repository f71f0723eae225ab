package queue

import (
	"strings"

	"github.com/runnel-dev/runnel/internal/store"
)

func (p *partition) subscribed(yes bool) {
	p.writer.subscribed(yes)
	if yes {
		p.check(p.hub.all())
	}
}

func (p *partition) receiveBroadcast(topic, _ string) {
	if topic == "work" {
		p.writer.workMayWait()
	}
}

func (p *partition) receiveFrame(frame store.Frame) {
	switch kind, id := frame.Kind, frame.ID; {
	case kind == "w":
		p.writer.chosen()
	case kind == "p":
		if consumer := p.consumer.Load(); consumer != nil && consumer.permits != nil {
			consumer.permits.hint(frame.Body)
		}
	case kind == "s":
		p.writer.fetchSignals(strings.Clone(id))
	case kind == "e" && p.hub.watched(id):
		pushed := write{entry: []byte(frame.Body), size: len(frame.Body)}
		// A frame is published before replicas have it. Where that matters it is only a hint.
		entry, err := decode(strings.Clone(id), frame.Number, pushed.entry)
		if err == nil && !p.store.WaitsForReplicas() {
			pushed.event = entry.GetEvent()
		}
		p.hub.deliverWrites(id, []write{pushed})
	}
}
