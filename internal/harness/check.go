package harness

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/config"
)

var versionNumber = regexp.MustCompile(`\d+\.\d+\.\d+`)

// Check reports what would keep the configuration's harness agents from running: a CLI that is
// missing or unsupported, or a setting that it cannot follow. It runs only the CLIs that are used.
func Check(ctx context.Context, cfg *config.Config) error {
	var errs []error
	checked := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(cfg.Agents)) {
		def := cfg.Agents[name]
		if def.Harness == nil {
			continue
		}
		kind, cli := def.Harness.Kind, clis[def.Harness.Kind]
		for _, ref := range config.ModelsOf(def) {
			provider, _, _ := strings.Cut(ref, "/")
			if err := cli.accepts(def.Harness, cfg.Providers[provider]); err != nil {
				errs = append(errs, fmt.Errorf("agent %s: %w", name, err))
				break
			}
		}
		if checked[kind] {
			continue
		}
		checked[kind] = true
		if err := cli.supports(ctx, newProgram(cfg, kind)); err != nil {
			errs = append(errs, fmt.Errorf("agent %s needs %s: %w; install it with `npm install -g %s@%s`, or set worker.harness_commands.%s",
				name, cli.title, err, cli.npm, cli.version, kind))
		}
	}
	return errors.Join(errs...)
}

func (c *cli) accepts(harness *agent.Harness, provider config.Provider) error {
	if provider.Type != c.protocol {
		return fmt.Errorf("%s needs a provider of type %s, and %s is of type %s", c.title, c.protocol, provider.Name, provider.Type)
	}
	for _, entry := range harness.BuiltinTools {
		// Only Claude Code has rules that narrow a tool.
		if name := builtinName(entry); c.builtins[name] == nil || name != entry && c != claude {
			return fmt.Errorf("%s has no built-in tool %q: choose among %s", c.title, entry, strings.Join(slices.Sorted(maps.Keys(c.builtins)), ", "))
		}
	}
	if harness.Dir != "" {
		if info, err := os.Stat(harness.Dir); err != nil || !info.IsDir() {
			return fmt.Errorf("the working_dir %s is not a folder", harness.Dir)
		}
	}
	return nil
}

// supports accepts the version that the tests pin, and later ones of the same major version.
func (c *cli) supports(ctx context.Context, p *program) error {
	output, err := p.output(ctx, "--version")
	if err != nil {
		return err
	}
	found := versionNumber.Find(output)
	if found == nil {
		return fmt.Errorf("%s --version printed no version: %.200q", p.command, output)
	}
	if have, want := "v"+string(found), "v"+c.version; semver.Compare(have, want) < 0 || semver.Major(have) != semver.Major(want) {
		return fmt.Errorf("version %s is not supported", found)
	}
	return nil
}
