package harness

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/semver"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/proc"
)

const versionTimeout = 30 * time.Second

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
		if err := checkAgent(cfg, def); err != nil {
			errs = append(errs, fmt.Errorf("agent %s: %w", name, err))
		}
		if kind := def.Harness.Kind; !checked[kind] {
			checked[kind] = true
			if err := checkProgram(ctx, command(cfg, kind), clis[kind]); err != nil {
				errs = append(errs, fmt.Errorf("agent %s needs %s: %w; install it with `npm install -g %s@%s`, or set worker.harness_commands.%s",
					name, clis[kind].title, err, clis[kind].npm, clis[kind].version, kind))
			}
		}
	}
	return errors.Join(errs...)
}

func command(cfg *config.Config, kind string) string {
	if program := cfg.Worker.HarnessCommands[kind]; program != "" {
		return program
	}
	return kind
}

func checkAgent(cfg *config.Config, def *agent.Definition) error {
	harness, cli := def.Harness, clis[def.Harness.Kind]
	for _, ref := range config.ModelsOf(def) {
		name, _, _ := strings.Cut(ref, "/")
		if kind := cfg.Providers[name].Type; kind != cli.protocol {
			return fmt.Errorf("%s needs a provider of type %s, and %s is of type %s", cli.title, cli.protocol, name, kind)
		}
	}
	for _, tool := range harness.BuiltinTools {
		if cli.builtins[builtinName(tool)] == nil {
			return fmt.Errorf("%s has no built-in tool %q: choose among %s", cli.title, tool, strings.Join(slices.Sorted(maps.Keys(cli.builtins)), ", "))
		}
	}
	if harness.Dir != "" {
		if info, err := os.Stat(harness.Dir); err != nil || !info.IsDir() {
			return fmt.Errorf("its working_dir %s is not a folder", harness.Dir)
		}
	}
	return nil
}

// checkProgram accepts the version that the tests pin, and later ones of the same major version.
func checkProgram(ctx context.Context, program string, cli *cli) error {
	if _, err := exec.LookPath(program); err != nil {
		return fmt.Errorf("the program %s was not found", program)
	}
	home, err := os.MkdirTemp("", "runnel-check-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(home) }()
	p, err := proc.Start(proc.Spec{Command: program, Args: []string{"--version"}, Dir: home, Env: environ(home, nil)})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, versionTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, p.Stop)()
	err = p.Wait()
	output := strings.TrimSpace(p.Stderr())
	found := versionNumber.FindString(output[strings.LastIndexByte(output, '\n')+1:])
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("%s --version gave no answer: %w", program, ctx.Err())
	case err != nil || found == "":
		return fmt.Errorf("%s --version gave no version (%s): %q", program, proc.ExitStatus(err), output)
	case semver.Compare("v"+found, "v"+cli.version) < 0 || semver.Major("v"+found) != semver.Major("v"+cli.version):
		return fmt.Errorf("version %s is not supported", found)
	}
	return nil
}
