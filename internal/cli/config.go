package cli

import (
	"cmp"
	"errors"

	"github.com/runnel-dev/runnel/internal/config"
)

// loadConfig loads the file that --config names. needs says which of its variables must be set.
func (inv *invocation) loadConfig(path string, needs config.Needs) (*config.Config, error) {
	return config.Load(path, config.Options{Needs: needs, LookupEnv: inv.process.LookupEnv})
}

// loadOptionalConfig is loadConfig for a command that uses only parts of the file, and can do without one.
func (inv *invocation) loadOptionalConfig(path string) (*config.Config, error) {
	cfg, err := inv.loadConfig(path, config.NeedNone)
	if errors.Is(err, config.ErrNoFile) {
		return config.EmptyWithEnv(inv.process.LookupEnv), nil
	}
	return cfg, err
}

// configName returns the name of the file that a value of --config stands for.
func configName(path string) string { return cmp.Or(path, config.DefaultPath) }
