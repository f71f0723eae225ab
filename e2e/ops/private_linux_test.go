package ops

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
)

func privateProject(t *testing.T) *e2etest.Project {
	testkit.Need(t, "redis-server")
	return e2etest.New(t, provider(t, obey)+"agents: {a: {model: test/m}}\n")
}

// after returns the project with runnel wrapped in a shell that first runs the given commands.
func after(t *testing.T, project *e2etest.Project, shell, commands string) *e2etest.Project {
	script := fmt.Sprintf("#!/bin/sh\nexec %s -c '%s && exec \"$0\" \"$@\"' %q \"$@\"\n",
		shell, commands, e2etest.Binary(t))
	wrapped := project.With()
	wrapped.Binary = project.Write("wrapped-runnel", script)
	require.NoError(t, os.Chmod(wrapped.Binary, 0o700))
	return wrapped
}

// onSmallDisk puts the folder "disk" on a file system of 4 MiB that only runnel sees. It needs no privilege.
func onSmallDisk(t *testing.T, project *e2etest.Project, commands string) *e2etest.Project {
	const shell, mount = "unshare --map-root-user --mount sh", "mkdir -p disk && mount -t tmpfs -o size=4m tmpfs disk"
	if out, err := project.Program("sh", "-c", shell+" -c '"+mount+"'").CombinedOutput(); err != nil {
		t.Skipf("this system allows no mounts in a user namespace: %s", out)
	}
	return after(t, project, shell, mount+" && "+commands)
}

// outlastFullDisk fills the store until it fails, and requires that the service recovers by itself after makeRoom.
func outlastFullDisk(t *testing.T, server *e2etest.Server, cause string, makeRoom func()) {
	client := server.Dial()
	var accepted []string
	for {
		run, err := client.CreateRun(t.Context(), &request{Agent: "a", Input: testkit.Noise(30_000)})
		if err != nil {
			requireRefusal(t, err, codes.Unavailable, "STORE_UNAVAILABLE")
			break
		}
		accepted = append(accepted, run.GetId())
		require.Less(t, len(accepted), 200, "that is more than the disk holds")
	}
	require.NotEmpty(t, accepted)
	awaitPage(t, server.HTTPAddr, "/readyz", "503\n", cause)
	awaitPage(t, server.HTTPAddr, "/healthz", "200\n", cause)
	server.Stderr.Await(`"msg":"Redis is down.*` + cause)

	makeRoom()
	awaitPage(t, server.HTTPAddr, "/readyz", "200\n")
	for _, id := range accepted {
		requireState(t, succeeded, client.Wait(t, id))
	}
	require.Equal(t, "hello", client.Do(t, &request{Agent: "a", Input: "hello"}).GetOutput())
	log := server.Stop().Stderr
	require.Equal(t, 1, strings.Count(log, "Redis is back"), log)
}

func TestThePrivateRedisOutlastsAFullDisk(t *testing.T) {
	t.Parallel()
	project := privateProject(t)
	server := onSmallDisk(t, project, "head -c 3500000 /dev/zero >disk/other").Serve("--data-dir", "disk/data")
	outlastFullDisk(t, server, "disk/data/redis is full", func() {
		require.NoError(t, os.Remove(fmt.Sprintf("/proc/%d/cwd/disk/other", server.Pid())))
	})
}

func TestThePrivateRedisOutlastsAFileSizeLimit(t *testing.T) {
	t.Parallel()
	project := privateProject(t)
	server := after(t, project, "sh", "ulimit -c 0 && ulimit -S -f 1000").Serve()
	outlastFullDisk(t, server, ".runnel/redis has reached the file size limit", func() {
		var own unix.Rlimit
		require.NoError(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &own))
		require.NoError(t, unix.Prlimit(server.Pid(), unix.RLIMIT_FSIZE, &own, nil))
	})
}

func TestAStartNamesADiskThatTakesNoWrites(t *testing.T) {
	t.Parallel()
	requireNamed := func(t *testing.T, project *e2etest.Project, cause string) {
		project.Run("serve", "--listen", project.FreeAddr(), "--http", "off", "--data-dir", "disk/data").Fails(1, cause)
	}
	t.Run("file size limit", func(t *testing.T) {
		project := after(t, privateProject(t), "sh", "ulimit -f 1")
		requireNamed(t, project, "disk/data/redis has reached the file size limit")
	})
	t.Run("full", func(t *testing.T) {
		project := onSmallDisk(t, privateProject(t), "head -c 4194304 /dev/zero >disk/other")
		requireNamed(t, project, "disk/data/redis is full")
	})
	t.Run("read-only", func(t *testing.T) {
		project := onSmallDisk(t, privateProject(t), "mount -t tmpfs -o ro tmpfs disk")
		requireNamed(t, project, "disk/data/redis is on a read-only file system")
	})
}

func TestBothProbesSayWhyThePrivateRedisCannotComeBack(t *testing.T) {
	t.Parallel()
	project := privateProject(t)
	server := project.Serve()
	run := server.Dial().Do(t, &request{Agent: "a", Input: "hello"})
	const manifest = ".runnel/redis/appendonlydir/appendonly.aof.manifest"
	sound := project.Read(manifest)
	project.Write(manifest, "damage\n")
	for _, relative := range server.Descendants() {
		if strings.Contains(relative.Command, "redis-server") {
			require.NoError(t, syscall.Kill(relative.Pid, syscall.SIGKILL))
		}
	}
	for _, probe := range []string{"/healthz", "/readyz"} {
		awaitPage(t, server.HTTPAddr, probe, "503\n", ".runnel/redis", "Invalid AOF manifest")
	}

	project.Write(manifest, sound)
	awaitPage(t, server.HTTPAddr, "/healthz", "200\nok\n")
	awaitPage(t, server.HTTPAddr, "/readyz", "200\n")
	requireState(t, succeeded, server.Dial().Wait(t, run.GetId()))
	server.Stop().OK()
}
