package worker

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/internal/agent"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// A wait becomes an event once it has lasted this long. An item's does sooner, because its batch goes by
// those events when it decides whether to start more.
const (
	announceAfter     = 500 * time.Millisecond
	announceItemAfter = 100 * time.Millisecond
)

// A changed cause is announced again after a pause that doubles between these, since many providers put
// a request ID in every message and an item can wait for days.
const (
	firstUpdate = time.Second
	lastUpdate  = 10 * time.Minute
)

// delay is one wait of a run for something other than a person. The execution's mutex guards it.
type delay struct {
	x *execution

	cause            runnelv1.DelayCause
	subject, message string
	began, giveUp    time.Time // began is zero while there is no wait
	tool             string    // whose call waits, if one does
	counted          bool      // a number of attempts ends it, and not a time
	timer            *time.Timer
}

// delays are a run's waits, of which parallel calls can have several. The run shows the oldest.
type delays struct {
	waiting    int
	announced  []*delay
	shown      *runnelv1.Delay // in the latest event; nil if that ended the delay
	nextUpdate time.Time
	pause      time.Duration
	observed   func() // ends the observer's count of what is shown
	offering   bool   // offerSeat has been started
}

func (x *execution) newDelay() *delay { return &delay{x: x} }

// note begins the wait, or changes what it is for. giveUp is zero for a wait without end.
func (d *delay) note(cause runnelv1.DelayCause, subject, message string, giveUp time.Time) {
	x := d.x
	message = x.w.Redactor.String(message)
	x.mu.Lock()
	defer x.mu.Unlock()
	d.cause, d.subject, d.message, d.giveUp = cause, subject, message, giveUp
	if !d.began.IsZero() {
		if slices.Contains(x.delays.announced, d) {
			x.showDelay()
		}
		return
	}

	began, after := time.Now(), announceAfter
	d.began = began
	x.delays.waiting++
	if x.item {
		// Thousands may be waiting their turn, and the batch has a deadline of its own.
		x.clocks.stop()
		after = announceItemAfter
	}
	d.timer = time.AfterFunc(after, func() {
		x.mu.Lock()
		defer x.mu.Unlock()
		if d.began.Equal(began) {
			x.delays.announced = append(x.delays.announced, d)
			x.showDelay()
			x.leaveIfAgentChanged()
			if x.item && !x.delays.offering {
				x.delays.offering = true
				go x.offerSeat()
			}
		}
	})
}

// end ends the wait, if there is one. It may begin again.
func (d *delay) end() { d.x.locked(d.endLocked) }

func (d *delay) endLocked() {
	x := d.x
	if d.began.IsZero() {
		return
	}
	d.began = time.Time{}
	d.timer.Stop()
	x.delays.announced = slices.DeleteFunc(x.delays.announced, func(other *delay) bool { return other == d })
	x.showDelay()
	x.delays.waiting--
	if x.delays.waiting == 0 && x.item {
		x.clocks.start()
	}
}

// showDelay makes the log say what the run waits for. The caller holds the mutex.
func (x *execution) showDelay() {
	all := &x.delays
	if x.steppingAside() {
		x.setShown(nil)
		return
	}
	if len(all.announced) == 0 {
		if all.shown != nil {
			x.setShown(nil)
			x.stage(agent.Resumed())
		}
		return
	}
	d := all.announced[0]
	if all.shown == nil || !all.shown.GetStartTime().AsTime().Equal(d.began) {
		all.pause = 0
	} else if d.is(all.shown) {
		return
	} else if wait := time.Until(all.nextUpdate); wait > 0 {
		d.timer.Stop()
		d.timer = time.AfterFunc(wait, func() { x.locked(x.showDelay) })
		return
	}
	all.pause = min(cmp.Or(2*all.pause, firstUpdate), lastUpdate)
	all.nextUpdate = time.Now().Add(all.pause)

	view := &runnelv1.Delay{Cause: d.cause, Subject: d.subject, Message: d.message, StartTime: timestamppb.New(d.began)}
	if !d.giveUp.IsZero() {
		view.GiveUpTime = timestamppb.New(d.giveUp)
	}
	x.commit(agent.Delayed(view))
	x.setShown(view)
}

func (d *delay) is(view *runnelv1.Delay) bool {
	return d.cause == view.GetCause() && d.subject == view.GetSubject() &&
		agent.Cut(d.message, agent.MaxDelayMessage) == view.GetMessage()
}

func (x *execution) setShown(view *runnelv1.Delay) {
	all := &x.delays
	if all.observed != nil {
		all.observed()
	}
	all.shown, all.observed = view, nil
	if view != nil && x.w.Observer != nil {
		all.observed = x.w.Observer.Delay(view.GetCause(), view.GetSubject())
	}
}

// errAgentChanged is the cause with which a delayed run goes back to the queue. It is no failure.
var errAgentChanged = errors.New("a reload has changed the run's agent")

// leaveIfAgentChanged has a delayed run start over if a reload has changed its agent, since what it waits for
// may no longer be needed or allowed. The caller holds the mutex.
func (x *execution) leaveIfAgentChanged() {
	if len(x.delays.announced) > 0 && x.w.current().versions[x.agent] != x.agentVersion {
		x.interrupt(errAgentChanged)
	}
}

// patience returns how long the run waits out one trouble, or 0 for as long as it lasts.
func (x *execution) patience(definition *agent.Definition) time.Duration {
	if x.item {
		return definition.Patience
	}
	return cmp.Or(definition.Patience, agent.DefaultPatience)
}

// giveUpTime returns when a patience that began at some time ends, or zero if it never does.
func giveUpTime(since time.Time, patience time.Duration) time.Time {
	if patience == 0 {
		return time.Time{}
	}
	return since.Add(patience)
}
