package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/bench/measure"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const burstClients = 64

// runBatch takes an instant batch from its file to its checked results.
func (r *rig) runBatch(items int) (took time.Duration, clientMiB float64, err error) {
	if err := r.writeInput(items); err != nil {
		return 0, 0, err
	}
	start := time.Now()
	client, err := r.submit("instant")
	if err == nil {
		clientMiB, err = r.finish(client)
	}
	took = time.Since(start)
	if err != nil {
		return 0, 0, err
	}
	return took, clientMiB, r.checkOutput(items)
}

func (r *rig) burst(runs int) (perSecond float64, err error) {
	start := time.Now()
	_, err = measure.Drive(r.ctx, burstClients, runs, func(context.Context, int) error {
		_, err := r.stream("owner")
		return err
	})
	return float64(runs) / time.Since(start).Seconds(), err
}

// throughput compares a batch, from the command's start to its exit, with streamed runs.
func throughput(r *rig) error {
	var burst float64
	err := withRig(r.ctx, r.options, func(r *rig) (err error) {
		err = r.serveAlone()
		if err == nil {
			_, err = r.burst(max(1, measure.WarmUps(r.burstRuns)))
		}
		if err == nil {
			burst, err = r.burst(r.burstRuns)
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := r.serveAlone(); err != nil {
		return err
	}
	took, _, err := r.runBatch(r.items)
	if err != nil {
		return err
	}
	page, err := r.batches.ListBatches(r.as("owner"), new(runnelv1.ListBatchesRequest))
	if err != nil {
		return err
	}
	stored := page.GetBatches()[0]
	rate := float64(r.items) / took.Seconds()
	onServer := stored.GetEndTime().AsTime().Sub(stored.GetCreateTime().AsTime())
	fmt.Printf("Throughput: %d items in %.1f s (%.1f s of it from the upload's start to the last item), "+
		"%.0f a second: %.0f%% of the %.0f of a burst.\n\n",
		r.items, took.Seconds(), onServer.Seconds(), rate, 100*rate/burst, burst)
	return nil
}

// memory compares each process's peak at two sizes.
func memory(r *rig) error {
	var peaks [2][3]float64
	sizes := []int{r.items / 10, r.items}
	for i, items := range sizes {
		err := withRig(r.ctx, r.options, func(r *rig) error {
			frontend, workers, err := r.serveApart(1)
			if err != nil {
				return err
			}
			_, client, err := r.runBatch(items)
			peaks[i] = [3]float64{client, peakMiB(frontend), peakMiB(workers[0])}
			return err
		})
		if err != nil {
			return err
		}
	}
	fmt.Printf("| Peak resident MiB | %d items | %d items | Ratio |\n|---|---|---|---|\n", sizes[0], sizes[1])
	for i, name := range []string{"Client", "Frontend", "Worker"} {
		fmt.Printf("| %s | %.0f | %.0f | %.2f |\n", name, peaks[0][i], peaks[1][i], peaks[1][i]/peaks[0][i])
	}
	fmt.Println()
	return nil
}

// recovery kills the client during the upload, then one of two workers, then the client again.
func recovery(r *rig) error {
	_, workers, err := r.serveApart(2)
	if err := errors.Join(err, r.writeInput(r.items)); err != nil {
		return err
	}
	start := time.Now()
	third := int64(r.items / 3)
	// until starts the client, and kills it once the batch has reached a point.
	until := func(reached func(*runnelv1.Batch) bool) (*runnelv1.Batch, error) {
		client, err := r.submit("instant")
		if err != nil {
			return nil, err
		}
		defer kill(client)
		return r.awaitBatch(client, reached)
	}
	uploading, err := until(func(b *runnelv1.Batch) bool { return b.GetStoredCount() >= third })
	if err != nil {
		return err
	}
	var workerKilledAt int64
	running, err := until(func(b *runnelv1.Batch) bool {
		if workerKilledAt == 0 && b.GetSucceededCount() >= third {
			workerKilledAt = b.GetSucceededCount()
			kill(workers[0])
		}
		return b.GetSucceededCount() >= 2*third
	})
	if err != nil {
		return err
	}
	client, err := r.submit("instant")
	if err != nil {
		return err
	}
	if _, err := r.finish(client); err != nil {
		return err
	}
	if err := r.checkOutput(r.items); err != nil {
		return err
	}
	fmt.Printf("Recovery: exactly one result for each of %d items, in %.1f s. "+
		"The client was killed at %d stored, a worker at %d done, and the client again at %d done.\n\n",
		r.items, time.Since(start).Seconds(), uploading.GetStoredCount(), workerKilledAt, running.GetSucceededCount())
	return nil
}

// latency times how soon interactive runs start while a paced batch has all the places that it can get.
func latency(r *rig) error {
	if err := errors.Join(r.serveAlone(), r.writeInput(r.items)); err != nil {
		return err
	}
	client, err := r.submit("paced")
	if err != nil {
		return err
	}
	// A paced item takes seconds, so the batch has all the places that it can get by the time the first item ends.
	before, err := r.awaitBatch(client, func(b *runnelv1.Batch) bool { return b.GetSucceededCount() > 0 })
	if err != nil {
		return err
	}
	// The probes start on a fixed schedule. If each waited for the last, a stall would delay only one and be
	// hidden.
	tenants := []string{"owner", "other"}
	start := time.Now()
	waits := [2][]time.Duration{make([]time.Duration, r.probes), make([]time.Duration, r.probes)}
	errs := make([]error, 2*r.probes)
	var probes sync.WaitGroup
	for i := range errs {
		time.Sleep(time.Until(start.Add(time.Duration(i) * 20 * time.Millisecond)))
		probes.Go(func() { waits[i%2][i/2], errs[i] = r.stream(tenants[i%2]) })
	}
	probes.Wait()
	after, err := r.batches.GetBatch(r.as("owner"), &runnelv1.GetBatchRequest{BatchId: before.GetId()})
	if err := errors.Join(append(errs, err)...); err != nil {
		return err
	}
	done := after.GetSucceededCount() - before.GetSucceededCount()
	rate := float64(done) / time.Since(start).Seconds()
	left := after.GetStoredCount() - after.GetSucceededCount()
	if left < int64(cmp.Or(r.maxRuns, 5000)) {
		return fmt.Errorf("only %d items were left at the end, too few to fill the worker; use more", left)
	}
	fmt.Printf(
		"| Start of an interactive run, under a paced batch at %.0f items a second | p50 | p99 |\n|---|---|---|\n",
		rate)
	for i, name := range []string{"Same tenant", "Another tenant"} {
		p50 := measure.Percentile(waits[i], 50)
		p99 := measure.Percentile(waits[i], 99)
		fmt.Printf("| %s | %v | %v |\n", name, p50.Round(time.Millisecond/10), p99.Round(time.Millisecond/10))
	}
	fmt.Println()
	return nil
}
