package worker

// AwaitInterrupted returns once each of the worker's runs has been told to leave it.
func AwaitInterrupted(w *Worker) {
	var interrupted []<-chan struct{}
	w.eachRun(func(r *run) { interrupted = append(interrupted, r.life.work.Done()) })
	for _, done := range interrupted {
		<-done
	}
}
