package e2etest

import "syscall"

// attributes keep a process from outliving a test binary that is killed or times out.
func attributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
