package wire

const maxQueuedReports = 64

// Progress is a server's report on a call.
type Progress struct {
	Progress, Total float64
	Message         string
}

// queueReport passes a report to a goroutine of the call's own, so that a slow OnProgress delays no other call. It
// starts that goroutine if none is running.
func (active *activeRequest) queueReport(report Progress) {
	active.mu.Lock()
	defer active.mu.Unlock()
	if active.ended {
		return
	}
	active.reports = append(active.reports, report)
	if len(active.reports) > maxQueuedReports {
		active.reports = active.reports[1:]
	}
	if !active.reporting {
		active.reporting = true
		active.callbacks.Go(active.deliverReports)
	}
}

// deliverReports calls OnProgress until the queue is empty. It finds the queue empty and clears reporting in one
// step, under the mutex, so the next report starts a new goroutine and none is left behind.
func (active *activeRequest) deliverReports() {
	for {
		active.mu.Lock()
		reports := active.reports
		active.reports = nil
		active.reporting = len(reports) > 0
		active.mu.Unlock()
		if len(reports) == 0 {
			return
		}
		for _, report := range reports {
			active.OnProgress(report)
		}
	}
}
