//go:build chaos

package chaos

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/e2e/faults/rig"
)

const (
	// A round starts its runs within waveSpan, and strikes in the middle of that.
	waveSpan = 600 * time.Millisecond
	waveSize = 100
)

func setting(t *testing.T, name, fallback string) int {
	n, err := strconv.ParseUint(cmp.Or(os.Getenv(name), fallback), 10, 31)
	require.NoError(t, err, name)
	return int(n)
}

func TestChaos(t *testing.T) {
	runs, seed := setting(t, "RUNNEL_CHAOS_RUNS", "500"), setting(t, "RUNNEL_CHAOS_SEED", "1")
	t.Logf("RUNNEL_CHAOS_RUNS=%d RUNNEL_CHAOS_SEED=%d", runs, seed)
	f := newFleet(t, uint64(seed), "")
	scores := f.torment(runs)
	verdict := f.Judge()
	t.Logf("%d runs with each session's last turn, and %d calls in the ledger. By the fault of a run's round:\n%s",
		len(f.Runs()), len(f.Ledger.Deliveries()), table(scores))
	if len(verdict) > 0 {
		t.Fatalf("%s\n%s", verdict, verdict.Evidence())
	}

	for i, score := range scores {
		require.Positive(t, score.inFlight, "%s hit no run", faults[i].name)
		for _, effect := range faults[i].leaves {
			require.Positive(t, rig.Count(score.baits...)[effect], "%s caused no %s", faults[i].name, effect)
		}
	}
	for _, effect := range rig.Effects {
		require.Positive(t, rig.Count(f.Runs()...)[effect], "there were no %s", effect)
	}
}

// score is what one kind of fault was given to hit.
type score struct {
	strikes, inFlight int
	runs, baits       []*rig.Run
}

// torment goes through the faults in shuffled passes, at least one for each phase of a bait. After
// the first pass, half of the rounds add a second fault.
func (f *fleet) torment(runs int) []score {
	scores := make([]score, len(faults))
	passes := max(2, runs/waveSize/len(faults))
	rounds := passes * len(faults)
	for pass := range passes {
		for _, kind := range f.random.Perm(len(faults)) {
			share := max(runs/rounds, 1)
			runs, rounds = runs-share, rounds-1
			second := f.random.IntN(len(faults))
			if pass == 0 || f.random.IntN(2) == 0 {
				second = kind
			}
			f.round(scores, kind, second, rig.Phase(pass%2), share)
		}
	}
	return scores
}

// round strikes a wave of runs, one of them a bait, and returns once all is healed and the bait has
// ended. The others may go on into the next round.
func (f *fleet) round(scores []score, kind, second int, phase rig.Phase, runs int) {
	wave := f.Start(runs-1, waveSpan)
	time.Sleep(waveSpan / 4)
	f.linger(waveSpan / 2)
	bait := f.Bait(phase)
	own := &scores[kind]
	own.runs, own.baits = append(append(own.runs, wave...), bait.Run), append(own.baits, bait.Run)

	strike := func(kind int, v victims) (heal func()) {
		scores[kind].strikes++
		scores[kind].inFlight += f.InFlight()
		return faults[kind].strike(f, v)
	}
	holder, _ := strconv.Atoi(bait.Worker) // workers are named by their index
	heals := []func(){strike(kind, victims{holder, bait.Frontend(), bait})}
	bait.Release()
	if faults[second].layer != faults[kind].layer {
		f.linger(waveSpan / 2)
		heals = append(heals, strike(second, victims{worker: f.random.IntN(workers), frontend: f.random.IntN(frontends)}))
		if faults[second].layer < faults[kind].layer {
			heals[0], heals[1] = heals[1], heals[0]
		}
	}
	for _, heal := range heals {
		heal()
	}
	bait.Wait()
}

func table(scores []score) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(w, "\tstrikes\tin flight\t")
	for _, effect := range rig.Effects {
		fmt.Fprint(w, effect, "\t")
	}
	row := func(name string, s score) {
		fmt.Fprintf(w, "\n%s\t%d\t%d\t", name, s.strikes, s.inFlight)
		tally := rig.Count(s.runs...)
		for _, effect := range rig.Effects {
			fmt.Fprint(w, tally[effect], "\t")
		}
	}
	var all score
	for i, s := range scores {
		row(faults[i].name, s)
		all = score{strikes: all.strikes + s.strikes, inFlight: all.inFlight + s.inFlight, runs: append(all.runs, s.runs...)}
	}
	row("all", all)
	fmt.Fprintln(w)
	_ = w.Flush() // a Builder never fails
	return text.String()
}
