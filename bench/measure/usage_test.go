package measure

import (
	"fmt"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

func TestUsageCountsDescendantsAndNothingElse(t *testing.T) {
	t.Parallel()
	const launcher, fixture, driver, server, store, compactor = 1, 2, 3, 4, 5, 6
	proc := fstest.MapFS{}
	for pid, parent := range map[int]int{
		launcher: 0, fixture: launcher, driver: launcher, server: launcher, store: server, compactor: store,
	} {
		stat := fmt.Sprintf("%d (a) b) S %d 0 0 0 0 0 0 0 0 0 1 2 3 4 20 0 1 0 999 999 %d 999", pid, parent, pid)
		proc[fmt.Sprint(pid, "/stat")] = &fstest.MapFile{Data: []byte(stat)}
	}
	all := processes(proc)
	require.Equal(t, usage{cpu: 40 * tick, pages: driver + server + store + compactor}, usageOf(all, driver, server))
	require.Equal(t, usage{cpu: 10 * tick, pages: driver}, usageOf(all, driver, 0), "no server")
}
