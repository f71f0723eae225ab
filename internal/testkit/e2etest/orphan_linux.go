package e2etest

import "syscall"

// attributes makes the kernel kill the process if the test binary is killed or times out.
func attributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
