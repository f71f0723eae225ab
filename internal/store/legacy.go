package store

// ScriptFromLines is a script that its package has joined by itself.
func ScriptFromLines(lines []string, refusals map[string]error) *Script {
	a := &assembly{lines: append([]string{""}, lines...)}
	a.seal()
	return &Script{source: Source{Refusals: refusals}, assemble: func() *assembly { return a }}
}
