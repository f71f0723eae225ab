//go:build !linux

package proc

import "os/exec"

// RelaxTimers does nothing, since only Linux has timer slack.
func RelaxTimers() {}

func startWithUsualTimers(cmd *exec.Cmd) error { return cmd.Start() }
