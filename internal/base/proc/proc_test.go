package proc

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

// stubborn is a launcher whose child ignores SIGTERM and the end of its input.
// The child holds the FIFO $1 open, so the FIFO's end proves its death.
const stubborn = `sh -c 'trap "" TERM; exec 3>"$0"; echo up >&3; exec sleep 120' "$1" & `

func TestMain(m *testing.M) {
	if fifo := os.Getenv("PROC_TEST_PARENT"); fifo != "" {
		p, err := Start(shell(stubborn+"wait", fifo))
		if err != nil {
			panic(err)
		}
		_ = p.Wait()
		return
	}
	os.Exit(m.Run())
}

func shell(script string, args ...string) Spec {
	return Spec{
		Command: "sh", Args: append([]string{"-c", script, "sh"}, args...),
		Env: Environ(nil), Pipes: true, Grace: 200 * time.Millisecond,
	}
}

func start(t *testing.T, spec Spec) *Process {
	t.Helper()
	p, err := Start(spec)
	require.NoError(t, err)
	t.Cleanup(p.Stop)
	return p
}

func TestNoGrandchildSurvives(t *testing.T) {
	t.Parallel()
	// Each case starts the stubborn launcher and returns what should end it.
	for name, begin := range map[string]func(t *testing.T, fifo string) func(){
		"stop": func(t *testing.T, fifo string) func() {
			return start(t, shell(stubborn+"wait", fifo)).Stop
		},
		"launcher exits": func(t *testing.T, fifo string) func() {
			p := start(t, shell(stubborn+"read line", fifo))
			return func() { fmt.Fprintln(p.Stdin) }
		},
		"parent killed": func(t *testing.T, fifo string) func() {
			parent := exec.CommandContext(t.Context(), os.Args[0])
			parent.Env = append(os.Environ(), "PROC_TEST_PARENT="+fifo)
			require.NoError(t, parent.Start())
			return func() {
				require.NoError(t, parent.Process.Kill())
				require.Error(t, parent.Wait())
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := filepath.Join(t.TempDir(), "fifo")
			require.NoError(t, syscall.Mkfifo(path, 0o600))
			end := begin(t, path)
			fifo, err := os.Open(path)
			require.NoError(t, err)
			defer fifo.Close()
			_ = fifo.SetReadDeadline(time.Now().Add(time.Minute)) // Unsupported on macOS.
			_, err = bufio.NewReader(fifo).ReadString('\n')
			require.NoError(t, err)

			end()
			_, err = io.ReadAll(fifo)
			require.NoError(t, err, "the grandchild is still alive")
		})
	}
}

func TestStopAsksPolitelyFirst(t *testing.T) {
	t.Parallel()
	reader := shell(`cat; echo saw EOF >&2`)
	reader.Grace = time.Minute
	p := start(t, reader)
	p.Stop()
	require.NoError(t, p.Wait())
	require.Equal(t, "saw EOF", p.Stderr())

	daemon := shell(`trap 'echo saved; exit 0' TERM; echo up; while :; do sleep 0.05; done 2>/dev/null`)
	daemon.Pipes, daemon.Grace = false, time.Minute
	p = start(t, daemon)
	require.Eventually(t, func() bool { return p.Stderr() == "up" }, time.Minute, 5*time.Millisecond)
	p.Stop()
	require.NoError(t, p.Wait())
	require.Equal(t, "up\nsaved", p.Stderr())
}

func TestOutputAndStatusOutliveTheChild(t *testing.T) {
	t.Parallel()
	p := start(t, shell(`yes noise | head -c 2000000 >&2; printf '\nbad \342M\n' >&2; echo answer; exit 3`))
	require.Equal(t, "exit status 3", ExitStatus(p.Wait()))
	out, err := io.ReadAll(p.Stdout)
	require.NoError(t, err)
	require.Equal(t, "answer\n", string(out))

	tail := p.Stderr()
	require.LessOrEqual(t, len(tail), tailBytes+2)
	require.True(t, utf8.ValidString(tail))
	require.True(t, strings.HasPrefix(tail, "noise\n"), "starts on a whole line")
	require.True(t, strings.HasSuffix(tail, "bad \uFFFDM"))
}

func TestStartNamesAMissingCommand(t *testing.T) {
	t.Parallel()
	_, err := Start(Spec{Command: "no-such-program", Pipes: true})
	require.ErrorIs(t, err, exec.ErrNotFound)
	require.ErrorContains(t, err, "no-such-program")
}

func TestStartNamesAMissingFolder(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "absent")
	_, err := Start(Spec{Command: "sh", Dir: dir})
	require.ErrorContains(t, err, "working directory: stat "+dir)
}

func TestChildInheritsNoSecret(t *testing.T) {
	t.Setenv("OPENAI_API_KEY", "canary")
	t.Setenv("HTTPS_PROXY", "http://me:canary@proxy.test")
	t.Setenv("HTTP_PROXY", "http://proxy.test")
	t.Setenv("TZ", "UTC")
	printed := func(env []string) string {
		p := start(t, Spec{Command: "env", Env: env})
		require.NoError(t, p.Wait())
		return p.Stderr()
	}
	require.Empty(t, printed(nil))
	env := strings.Join(Environ(map[string]string{"OWN": "1", "TZ": "CET"}), "\n")
	require.NotContains(t, env, "canary")
	require.Subset(t, strings.Split(env, "\n"), []string{
		"OWN=1", "TZ=CET", "HTTP_PROXY=http://proxy.test", "PATH=" + os.Getenv("PATH"),
	})
}
