package e2etest

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
)

// Relative is a process that runnel started, directly or not.
type Relative struct {
	Pid, Parent int
	Command     string
}

// Descendants lists the process's children, their children and so on.
func (p *Process) Descendants() (family []Relative) {
	p.t.Helper()
	all := living(p.t)
	for parents := []int{p.Pid()}; len(parents) > 0; parents = parents[1:] {
		for _, r := range all {
			if r.Parent == parents[0] {
				family = append(family, r)
				parents = append(parents, r.Pid)
			}
		}
	}
	return family
}

// Survivors returns those of the processes that still run.
func Survivors(t testing.TB, family []Relative) []Relative {
	t.Helper()
	return slices.DeleteFunc(living(t), func(r Relative) bool {
		return !slices.ContainsFunc(family, func(f Relative) bool { return f.Pid == r.Pid && f.Command == r.Command })
	})
}

// AwaitGone waits for processes to end. It has to poll, because they are not the test's children.
func AwaitGone(t testing.TB, family []Relative) {
	t.Helper()
	for began := time.Now(); len(family) > 0; time.Sleep(100 * time.Millisecond) {
		family = Survivors(t, family)
		require.Less(t, time.Since(began), Patience, "still running: %v", family)
	}
}

// living lists all processes on the machine, except zombies.
func living(t testing.TB) (all []Relative) {
	t.Helper()
	out, err := exec.Command(testkit.Need(t, "ps"), "-Aww", "-o", "pid=,ppid=,stat=,args=").Output()
	require.NoError(t, err)
	for line := range strings.Lines(string(out)) {
		var r Relative
		var state string
		n, _ := fmt.Sscan(line, &r.Pid, &r.Parent, &state)
		if n == 3 && state[0] != 'Z' {
			r.Command = strings.Join(strings.Fields(line)[3:], " ")
			all = append(all, r)
		}
	}
	return all
}
