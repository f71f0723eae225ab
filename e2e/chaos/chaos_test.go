//go:build chaos

package chaos

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit/rig"
)

const (
	// A round starts its runs within waveSpan, and strikes in the middle of that.
	waveSpan = 600 * time.Millisecond
	waveSize = 100

	// Every so many rounds, a session is given a guard and an approval is left to time out. Chance alone
	// might bring neither.
	rareEvery = 10

	// maxEncores bounds the further rounds of a fault that has not shown all that it should. No bait can
	// be sure of which worker will claim it, or be the first to find a server gone.
	maxEncores = 6
)

func TestMain(m *testing.M) {
	rig.ServeStdioIfAsked()
	os.Exit(m.Run())
}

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
		require.Empty(t, score.lacks(faults[i]), "%s did not cause these", faults[i].name)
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

// lacks returns the effects that a fault should have left on its baits, and has not.
func (s score) lacks(f fault) []rig.Effect {
	tally := rig.Count(s.baits...)
	return slices.DeleteFunc(slices.Clone(f.leaves), func(effect rig.Effect) bool { return tally[effect] > 0 })
}

// torment goes through the faults in shuffled passes, at least one for each phase of a bait. After
// the first pass, half of the rounds add a second fault. To keep a short test short, the first pass
// leaves out the lasting faults.
func (f *fleet) torment(runs int) []score {
	type plannedRound struct{ pass, kind int }
	var rounds []plannedRound
	for pass := range max(2, runs/waveSize/len(faults)) {
		for _, kind := range f.random.Perm(len(faults)) {
			if pass > 0 || !faults[kind].lasting() {
				rounds = append(rounds, plannedRound{pass, kind})
			}
		}
	}

	scores := make([]score, len(faults))
	for i, round := range rounds {
		if i%rareEvery == 0 {
			f.InterruptWrite()
			f.StartAlike(1, rig.Impatient, rig.Refund)
		}
		share := max(runs/(len(rounds)-i), 1)
		runs -= share
		second := f.random.IntN(len(faults))
		if round.pass == 0 || f.random.IntN(2) == 0 {
			second = round.kind
		}
		f.round(scores, round.kind, second, rig.Phase(round.pass%2), share)
	}
	for kind, fault := range faults {
		for encore := 0; encore < maxEncores && len(scores[kind].lacks(fault)) > 0; encore++ {
			f.round(scores, kind, kind, rig.Phase(encore%2), 1)
		}
	}
	return scores
}

// round strikes a wave of runs, one of them a bait, and returns once all is healed and the bait has
// ended. The others may go on into the next round.
func (f *fleet) round(scores []score, kind, second int, phase rig.Phase, runs int) {
	if faults[kind].layer == provider || faults[second].layer == provider {
		// A request that sleeps through the gaps between outages fails while others succeed, and may give up.
		f.AwaitBegun()
	}
	wave := f.Start(runs-1, waveSpan)
	time.Sleep(waveSpan / 4)
	f.linger(waveSpan / 2)
	bait := f.Bait(phase, faults[kind].then...)
	own := &scores[kind]
	own.runs, own.baits = append(append(own.runs, wave...), bait.Run), append(own.baits, bait.Run)

	strike := func(kind int, v victims) (heal func()) {
		scores[kind].strikes++
		scores[kind].inFlight += f.InFlight()
		f.witnesses = nil
		heal = faults[kind].strike(f, v)
		scores[kind].runs = append(scores[kind].runs, f.witnesses...)
		scores[kind].baits = append(scores[kind].baits, f.witnesses...)
		return heal
	}
	holder, _ := strconv.Atoi(bait.Worker) // workers are named by their index
	heals := []func(){strike(kind, victims{holder, bait.Frontend(), bait})}
	bait.Release()
	if faults[second].layer != faults[kind].layer {
		f.linger(waveSpan / 2)
		heals = append(heals,
			strike(second, victims{worker: f.random.IntN(workers), frontend: f.random.IntN(frontends)}))
		if faults[second].layer < faults[kind].layer {
			heals[0], heals[1] = heals[1], heals[0]
		}
	}
	for _, heal := range heals {
		heal()
	}
	if !faults[kind].lasting() { // after an outage it may be in a long pause, and has shown what it was to
		bait.Wait()
	}
}

// table gives a line for each fault, with the effects on the runs of its rounds.
func table(scores []score) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "\tstrikes\tin flight\teffects")
	row := func(name string, s score) {
		var effects []string
		tally := rig.Count(s.runs...)
		for _, effect := range rig.Effects {
			if tally[effect] > 0 {
				effects = append(effects, fmt.Sprint(tally[effect], " ", effect))
			}
		}
		fmt.Fprintf(w, "%s\t%d\t%d\t%s\n", name, s.strikes, s.inFlight, strings.Join(effects, ", "))
	}
	var all score
	for i, s := range scores {
		row(faults[i].name, s)
		all = score{
			strikes:  all.strikes + s.strikes,
			inFlight: all.inFlight + s.inFlight,
			runs:     append(all.runs, s.runs...),
		}
	}
	row("all", all)
	_ = w.Flush() // a Builder never fails
	return text.String()
}
