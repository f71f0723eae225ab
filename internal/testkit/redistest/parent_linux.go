package redistest

import "syscall"

// dieWithParent covers a test binary that panics or times out, and so runs no cleanups.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
