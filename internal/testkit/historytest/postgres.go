package historytest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/base/proc"
	"github.com/runnel-dev/runnel/internal/testkit"
)

// Password is in the URL of every server, so that a test can check that it is never shown.
const Password = "history-test-password"

// nobody is the user and group that Postgres runs as when the test runs as root, which Postgres refuses.
const nobody = 65534

// Postgres is one server. Its methods are for one goroutine at a time.
type Postgres struct {
	// Addr is the host:port, the same across restarts.
	Addr string

	t       testing.TB
	dir     string
	janitor *proc.Process
	spec    proc.Spec
	process *proc.Process
	paused  []int
}

// StartPostgres runs an empty server until the test ends. Extra arguments override the defaults, as in
// StartPostgres(t, "-c", "fsync=on").
func StartPostgres(t testing.TB, extraArgs ...string) *Postgres {
	t.Helper()
	p := newPostgres(t, extraArgs)
	t.Cleanup(func() {
		p.Kill()
		_ = os.RemoveAll(p.dir)
		p.janitor.Stop()
	})
	p.Restart()
	return p
}

var shared struct {
	sync.Mutex

	server    *Postgres
	databases int
}

// PostgresURL returns the URL of an empty database on a server that the whole test binary shares.
func PostgresURL(t testing.TB) string {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if shared.server == nil {
		server := newPostgres(t, nil)
		server.Restart()
		shared.server = server
	}
	shared.databases++
	name := fmt.Sprint("test", shared.databases)
	require.NoError(t, shared.server.exec("CREATE DATABASE "+name))
	return shared.server.urlOf(name)
}

func newPostgres(t testing.TB, extraArgs []string) *Postgres {
	t.Helper()
	bin := programFolder(t)
	port := strconv.Itoa(testkit.FreePort(t))
	// Another user could not enter t.TempDir.
	dir, err := os.MkdirTemp("", "runnel-postgres-")
	require.NoError(t, err)
	p := &Postgres{Addr: "127.0.0.1:" + port, t: t, dir: dir}
	p.janitor = startJanitor(t, dir)
	if os.Getuid() == 0 {
		require.NoError(t, os.Chown(dir, nobody, nobody))
	}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "password"), []byte(Password), 0o644))

	initdb, err := proc.Start(p.unprivileged(filepath.Join(bin, "initdb"), "--pgdata=data", "--username=runnel",
		"--auth=password", "--pwfile=password", "--encoding=UTF8", "--locale=C", "--no-sync"))
	require.NoError(t, err)
	defer initdb.Stop()
	require.NoError(t, initdb.Wait(), initdb.Stderr())

	// Kill loses nothing even without fsync, since the system's cache outlives the processes.
	args := []string{"-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-c", "fsync=off",
		"-c", "max_connections=300", "-c", "shared_buffers=32MB", "-c", "dynamic_shared_memory_type=mmap"}
	p.spec = p.unprivileged(filepath.Join(bin, "postgres"), append(args, extraArgs...)...)
	return p
}

// programFolder finds Postgres's programs, which Debian keeps off the PATH.
func programFolder(t testing.TB) string {
	t.Helper()
	installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(installed) > 0 {
		return filepath.Dir(installed[len(installed)-1])
	}
	return filepath.Dir(testkit.Need(t, "initdb"))
}

// startJanitor starts a process that removes a folder when the test binary ends, which closes its input.
func startJanitor(t testing.TB, dir string) *proc.Process {
	t.Helper()
	script := `trap '' TERM; read -r _; rm -rf "$0" || { sleep 1; rm -rf "$0"; }`
	janitor, err := proc.Start(proc.Spec{
		Command: "sh", Args: []string{"-c", script, dir}, Env: proc.Environ(nil), Pipes: true,
		Grace: 30 * time.Second, // for the removal
	})
	require.NoError(t, err)
	return janitor
}

func (p *Postgres) unprivileged(program string, args ...string) proc.Spec {
	if os.Getuid() == 0 {
		id := strconv.Itoa(nobody)
		args = append([]string{"--reuid", id, "--regid", id, "--clear-groups", program}, args...)
		program = testkit.Need(p.t, "setpriv")
	}
	return proc.Spec{Command: program, Args: args, Dir: p.dir, Env: proc.Environ(map[string]string{"LC_ALL": "C"})}
}

// URL returns the URL of the server's first database.
func (p *Postgres) URL() string { return p.urlOf("postgres") }

func (p *Postgres) urlOf(database string) string {
	return fmt.Sprintf("postgres://runnel:%s@%s/%s?sslmode=disable", Password, p.Addr, database)
}

func (p *Postgres) exec(statement string) error {
	ctx, cancel := context.WithTimeout(context.Background(), testkit.Patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, p.URL())
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statement)
	return err
}

// Kill ends the server as a crash would, with no checkpoint, and waits until all of its processes are gone.
func (p *Postgres) Kill() {
	if p.process == nil {
		return
	}
	p.Resume()
	// After SIGKILL the processes that serve connections would live on for a while.
	if !p.exited() {
		_ = syscall.Kill(p.process.Pid(), syscall.SIGQUIT)
	}
	<-p.process.Exited()
	p.process.Stop()
	p.process = nil
}

// Restart kills the server if it is running, starts it on the same port and data, and waits until it takes queries.
func (p *Postgres) Restart() {
	p.t.Helper()
	p.Kill()
	var err error
	p.process, err = proc.Start(p.spec)
	require.NoError(p.t, err)
	testkit.Eventually(p.t, "Postgres starts", func() bool {
		require.False(p.t, p.exited(), "Postgres ended:\n%s", p.process.Stderr())
		return p.exec("SELECT 1") == nil
	})
}

// Pause freezes the server: connections stay open and get no replies.
func (p *Postgres) Pause() {
	p.t.Helper()
	server := p.process.Pid()
	require.NoError(p.t, syscall.Kill(server, syscall.SIGSTOP))
	p.paused = []int{server}
	// Each of its children has a process group of its own.
	listing, err := exec.Command(testkit.Need(p.t, "ps"), "-A", "-o", "pid=", "-o", "ppid=").Output()
	require.NoError(p.t, err)
	for line := range strings.Lines(string(listing)) {
		var pid, parent int
		_, err = fmt.Sscan(line, &pid, &parent)
		if err == nil && parent == server {
			_ = syscall.Kill(pid, syscall.SIGSTOP)
			p.paused = append(p.paused, pid)
		}
	}
}

// Resume undoes Pause.
func (p *Postgres) Resume() {
	for _, pid := range p.paused {
		_ = syscall.Kill(pid, syscall.SIGCONT)
	}
	p.paused = nil
}

func (p *Postgres) exited() bool {
	select {
	case <-p.process.Exited():
		return true
	default:
		return false
	}
}
