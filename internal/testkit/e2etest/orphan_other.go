//go:build !linux

package e2etest

import "syscall"

func attributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{} }
