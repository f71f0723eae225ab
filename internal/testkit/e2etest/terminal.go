package e2etest

import (
	"io"
	"os"

	"github.com/creack/pty"
	"github.com/stretchr/testify/require"
)

// Terminal is runnel on a pseudo-terminal of 80 columns and 24 rows.
type Terminal struct {
	*Process
	// Screen is all that was written to the terminal, escape sequences and echoed keys included.
	Screen *Output

	master *os.File
}

// Terminal starts runnel with a terminal for all three streams.
func (p *Project) Terminal(args ...string) *Terminal {
	p.t.Helper()
	master, slave, err := pty.Open()
	require.NoError(p.t, err)
	defer slave.Close()
	p.t.Cleanup(func() { _ = master.Close() })
	require.NoError(p.t, pty.Setsize(slave, &pty.Winsize{Cols: 80, Rows: 24}))

	cmd := p.Command(args...)
	cmd.Stdin = slave
	cmd.Stdout = slave
	cmd.Stderr = slave
	cmd.SysProcAttr.Setsid = true
	cmd.SysProcAttr.Setctty = true
	t := &Terminal{Process: Launch(p.t, cmd), master: master}
	closed := make(chan struct{})
	t.Screen = &Output{process: t.Process, ended: closed}
	go func() {
		_, _ = io.Copy(t.Screen, master) // Reading fails once the process has closed its side.
		close(closed)
	}()
	return t
}

// Type presses keys, such as "y\n", or "\x03" for Ctrl-C.
func (t *Terminal) Type(keys string) {
	_, err := t.master.WriteString(keys)
	require.NoError(t.t, err)
}

// Wait waits for the process to end. The result's Stdout is the whole Screen.
func (t *Terminal) Wait() Result {
	t.t.Helper()
	result := t.Process.Wait()
	<-t.Screen.ended
	result.Stdout = t.Screen.String()
	return result
}
