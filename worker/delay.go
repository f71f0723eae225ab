package worker

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/internal/agent"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// A wait becomes an event once it has lasted this long. The wait of a batch's item does so sooner,
// because the batch goes by those events when it decides whether to start more items.
const (
	announceAfter     = 500 * time.Millisecond
	announceItemAfter = 100 * time.Millisecond
)

// If the cause of a wait changes, the next event comes only after a pause, which doubles from the
// first of these to the last. Many providers put a new request ID in every error message, and an
// item can wait for days.
const (
	firstUpdatePause = time.Second
	lastUpdatePause  = 10 * time.Minute
)

// delays makes a run's log say what the run waits for, when that is not a person. Parallel calls can
// have several waits at once. The log shows the oldest.
type delays struct {
	run *run

	mu sync.Mutex
	// agentVersion is the version of the run's agent when the run was claimed.
	agentVersion int
	// open counts the waits in progress, and announced lists those that have lasted long enough to show.
	open      int
	announced []*delay
	// shown is what the latest event says, or nil if the log shows no delay.
	shown       *runnelv1.Delay
	endObserved func()
	nextUpdate  time.Time
	updatePause time.Duration
	// maySuspend is true once the goroutine of suspendWhenUseful has been started.
	maySuspend bool
}

// delay is one wait. It implements [tool.Delay], and may begin and end many times.
type delay struct {
	all *delays
	// call names the tool whose call waits, if it is a call that does.
	call string
	// countsAttempts is true if a number of attempts limits the wait, and not a time.
	countsAttempts bool

	// The mutex of delays guards the fields below.

	cause   runnelv1.DelayCause
	subject string
	message string
	began   time.Time // zero while there is no wait
	giveUp  time.Time // zero if the wait has no time limit
	timer   *time.Timer
}

func (ds *delays) new() *delay { return &delay{all: ds} }

// Note begins the wait, or changes its cause.
func (d *delay) Note(cause runnelv1.DelayCause, subject, message string, giveUp time.Time) {
	ds := d.all
	message = ds.run.worker.opts.Redactor.String(message)
	ds.mu.Lock()
	defer ds.mu.Unlock()
	d.cause = cause
	d.subject = subject
	d.message = message
	d.giveUp = giveUp
	if !d.began.IsZero() {
		if slices.Contains(ds.announced, d) {
			ds.showLocked()
		}
		return
	}

	began := time.Now()
	d.began = began
	ds.open++
	after := announceAfter
	if ds.run.isItem {
		// An item's time limit does not count its waits. Thousands of items may be in line before it,
		// and the batch has a deadline of its own.
		ds.run.clocks.pause()
		after = announceItemAfter
	}
	d.timer = time.AfterFunc(after, func() { ds.announce(d, began) })
}

// End ends the wait, if there is one.
func (d *delay) End() {
	ds := d.all
	ds.mu.Lock()
	defer ds.mu.Unlock()
	if d.began.IsZero() {
		return
	}
	d.began = time.Time{}
	d.timer.Stop()
	ds.announced = slices.DeleteFunc(ds.announced, func(other *delay) bool { return other == d })
	ds.showLocked()
	ds.open--
	if ds.open == 0 && ds.run.isItem {
		ds.run.clocks.resume()
	}
}

// announce is called when the wait that began at a given time has lasted long enough to show.
func (ds *delays) announce(d *delay, began time.Time) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	if !d.began.Equal(began) {
		return // it ended just as the timer fired
	}
	ds.announced = append(ds.announced, d)
	ds.showLocked()
	ds.restartIfAgentChangedLocked()
	if ds.run.isItem && !ds.maySuspend {
		ds.maySuspend = true
		go suspendWhenUseful(ds.run)
	}
}

// current returns the delay that the log shows, or nil.
func (ds *delays) current() *runnelv1.Delay {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	return ds.shown
}

func (ds *delays) show() {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	ds.showLocked()
}

// showLocked brings the log up to date with the oldest wait.
func (ds *delays) showLocked() {
	if isSuspending(ds.run) {
		// The item goes on waiting without a worker, so its log must keep saying so.
		ds.setShownLocked(nil)
		return
	}
	if len(ds.announced) == 0 {
		if ds.shown != nil {
			ds.setShownLocked(nil)
			ds.run.journal.stage(agent.Resumed())
		}
		return
	}

	d := ds.announced[0]
	switch {
	case ds.shown == nil || !ds.shown.GetStartTime().AsTime().Equal(d.began):
		ds.updatePause = 0
	case d.isShownAs(ds.shown):
		return
	case time.Now().Before(ds.nextUpdate):
		d.timer.Stop()
		d.timer = time.AfterFunc(time.Until(ds.nextUpdate), ds.show)
		return
	}
	ds.updatePause = min(cmp.Or(2*ds.updatePause, firstUpdatePause), lastUpdatePause)
	ds.nextUpdate = time.Now().Add(ds.updatePause)
	view := d.view()
	ds.run.journal.commit(agent.Delayed(view))
	ds.setShownLocked(view)
}

func (ds *delays) setShownLocked(view *runnelv1.Delay) {
	if ds.endObserved != nil {
		ds.endObserved()
		ds.endObserved = nil
	}
	ds.shown = view
	if observer := ds.run.worker.opts.Observer; observer != nil && view != nil {
		ds.endObserved = observer.Delay(view.GetCause(), view.GetSubject())
	}
}

func (d *delay) view() *runnelv1.Delay {
	view := &runnelv1.Delay{Cause: d.cause, Subject: d.subject, Message: d.message, StartTime: timestamppb.New(d.began)}
	if !d.giveUp.IsZero() {
		view.GiveUpTime = timestamppb.New(d.giveUp)
	}
	return view
}

func (d *delay) isShownAs(view *runnelv1.Delay) bool {
	return d.cause == view.GetCause() && d.subject == view.GetSubject() &&
		agent.Cut(d.message, agent.MaxDelayMessage) == view.GetMessage()
}

// errAgentChanged is the cause with which a delayed run goes back to the queue. It is not a failure.
var errAgentChanged = errors.New("a reload has changed the run's agent")

// restartIfAgentChanged sends a delayed run back to the queue if a reload has changed its agent.
// What the run waits for may no longer be needed or allowed.
func (ds *delays) restartIfAgentChanged() {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	ds.restartIfAgentChangedLocked()
}

func (ds *delays) restartIfAgentChangedLocked() {
	r := ds.run
	if len(ds.announced) > 0 && r.worker.current().agentVersions[r.agent] != ds.agentVersion {
		r.life.interrupt(errAgentChanged)
	}
}
