package measure

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
)

// tick is the unit of times in /proc, on every Linux architecture that Runnel is built for.
const tick = 10 * time.Millisecond

type usage struct {
	cpu   time.Duration // includes children that have ended
	pages int           // resident
}

type process struct {
	parent int
	usage
}

// processes reads every process in proc, by ID. The field numbers are those of proc_pid_stat(5).
func processes(proc fs.FS) map[int]process {
	all := map[int]process{}
	names, _ := fs.Glob(proc, "[0-9]*/stat") // The pattern is valid.
	for _, name := range names {
		data, err := fs.ReadFile(proc, name)
		if err != nil {
			continue // The process has ended.
		}
		// Field 2 is the command, which may contain spaces and parentheses.
		stat := string(data)
		fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
		field := func(number int) int {
			value, _ := strconv.Atoi(fields[number-3])
			return value
		}
		pid, _ := strconv.Atoi(path.Dir(name))
		ticks := field(14) + field(15) + field(16) + field(17)
		all[pid] = process{parent: field(4), usage: usage{cpu: time.Duration(ticks) * tick, pages: field(24)}}
	}
	return all
}

// usageOf sums over roots and all their descendants.
func usageOf(all map[int]process, roots ...int) (sum usage) {
	for pid, p := range all {
		for ; pid != 0; pid = all[pid].parent {
			if slices.Contains(roots, pid) {
				sum.cpu += p.cpu
				sum.pages += p.pages
				break
			}
		}
	}
	return sum
}
