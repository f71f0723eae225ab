package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"

	"github.com/runnel-dev/runnel/bench/size"
)

// toolDir is where programs are built and installed. Like every relative path here, it starts at the repository's
// root.
const toolDir = ".tools/bench"

const isolatedVariable = "RUNNEL_BENCH_ISOLATED"

func built(name string) string { return filepath.Join(toolDir, name) }

// prepare does everything that may need the network.
func prepare(systems []system) error {
	log.Print("Building and installing...")
	if err := execute("scripts/need.sh", "ip"); err != nil {
		return err
	}
	build := []string{"build", "-C", "bench", "-o", "../" + toolDir + "/", "./fixture"}
	for _, s := range systems {
		build = append(build, "./drivers/"+s.name)
		if s.install != nil {
			if err := s.install(); err != nil {
				return err
			}
		}
	}
	return execute("go", build...)
}

// execute keeps a command's output off stdout, which is for the report.
func execute(program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Stdout = os.Stderr
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", cmd, err)
	}
	return nil
}

func isolated() bool { return os.Getenv(isolatedVariable) != "" }

// restartIsolated replaces this process with itself in a network namespace that has only loopback. There the fixed
// ports are free, and no server can send telemetry or look for updates.
func restartIsolated() error {
	// 2,000 runs at once need more descriptors than the usual soft limit. Go raises it
	// for itself, but passes it on only when told to.
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return err
	}
	files.Cur = files.Max
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return err
	}
	unshare, err := exec.LookPath("unshare")
	if err != nil {
		return fmt.Errorf("the benchmark needs Linux and util-linux: %w", err)
	}
	args := []string{unshare, "--net"}
	if os.Geteuid() != 0 {
		args = append(args, "--map-current-user", "--keep-caps")
	}
	args = append(args, "sh", "-c", `ip link set lo up && exec "$0" "$@"`)
	return syscall.Exec(unshare, append(args, os.Args...), append(os.Environ(), isolatedVariable+"=1"))
}

func checkDisk(dir string) error {
	var fs syscall.Statfs_t
	if err := syscall.Statfs(dir, &fs); err != nil {
		return fmt.Errorf("-dir %s: %w", dir, err)
	}
	const tmpfs = 0x01021994
	if fs.Type == tmpfs {
		return fmt.Errorf("-dir %s is in memory, where fsync costs nothing: name a directory on a disk", dir)
	}
	return nil
}

var cpuModel = regexp.MustCompile(`model name\s*: (.*)`)

// conditions describes the machine, versions and sizes behind the figures.
func conditions(opts options) string {
	cpu := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo") // Without a model name, the architecture is shown.
	if model := cpuModel.FindSubmatch(info); model != nil {
		cpu = string(model[1])
	}
	versions := []string{runtime.Version()}
	for _, s := range opts.systems {
		if s.store != nil {
			versions = append(versions, versionOf(s.store()))
		}
	}
	var sizes []string
	for _, w := range opts.workloads {
		sizes = append(sizes, fmt.Sprintf("%s is %d runs, %d at once", w.name, w.runs, w.clients))
	}
	if *size.Real {
		sizes = append(sizes, "all at real size")
	}
	return fmt.Sprintf("Medians of interleaved rounds: %d. Workloads: %s.\nMachine: %d cores (%s); %s.\n",
		opts.rounds, strings.Join(sizes, "; "), runtime.NumCPU(), cpu, strings.Join(versions, ", "))
}

var versionNumber = regexp.MustCompile(`\d+(\.\d+)+`)

func versionOf(program string) string {
	out, _ := exec.Command(program, "--version").Output() // A missing version must not lose the results.
	return filepath.Base(program) + " " + string(versionNumber.Find(out))
}
