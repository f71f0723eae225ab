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
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/providers"
)

var versionNumber = regexp.MustCompile(`\d+\.\d+\.\d+`)

// Check reports what would keep the agents from running: a CLI that is missing or unsupported, or a
// setting that it cannot follow. It runs only the CLIs that some agent uses.
func Check(ctx context.Context, opts Options) error {
	var errs []error
	byKind := map[string][]Agent{}
	for _, a := range opts.Agents {
		if err := checkSettings(a, opts.Providers); err != nil {
			errs = append(errs, fmt.Errorf("agent %s: %w", a.Name, err))
		}
		byKind[a.Harness.Kind] = append(byKind[a.Harness.Kind], a)
	}
	// With a wrong setting the trial would fail, and its error would blame the CLI's version.
	settingsOK := len(errs) == 0
	for _, kind := range slices.Sorted(maps.Keys(byKind)) {
		cli := clis[kind]
		agents := byKind[kind]
		program := newProgram(opts, kind)
		version, err := cli.supportedVersion(ctx, program)
		if err == nil && version != cli.version && settingsOK {
			err = cli.tryAgents(ctx, program, version, agents)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf(
				"agent %s needs %s: %w; install it with `npm install -g %s@%s`, or set worker.harness_commands.%s",
				agents[0].Name, cli.title, err, cli.npm, cli.version, kind))
		}
	}
	return errors.Join(errs...)
}

// checkSettings returns the first of an agent's settings or models that its CLI cannot work with.
func checkSettings(a Agent, configs map[string]providers.Config) error {
	cli := clis[a.Harness.Kind]
	for _, ref := range a.Models {
		providerName, modelName, _ := strings.Cut(ref, "/")
		provider := configs[providerName]
		if err := cli.accepts(&a.Harness, provider); err != nil {
			return err
		}
		if err := cli.speaksTo(provider, modelName); err != nil {
			return err
		}
	}
	return nil
}

// speaksTo refuses a model that its provider serves by another protocol than the CLI's.
func (c *cli) speaksTo(provider providers.Config, name string) error {
	if protocol := provider.Protocol(name); protocol != c.protocol {
		return fmt.Errorf(
			"%s needs the protocol %s, and %s/%s is reached by %s; models.NAME.like says what a deployment is",
			c.title, c.protocol, provider.Name, name, protocol)
	}
	return nil
}

// accepts refuses a type of provider, a built-in tool or a working directory that the CLI cannot use.
func (c *cli) accepts(harness *agent.Harness, provider providers.Config) error {
	switch provider.Type {
	case c.protocol, "azure": // Azure serves the makers' own APIs unchanged
	case "bedrock", "vertex":
		return fmt.Errorf(
			"%s cannot run on %s: it writes requests for its maker's own API, with features that %s refuses; "+
				"use the model without a harness", c.title, provider.Name, provider.Type)
	default:
		return fmt.Errorf("%s needs a provider of type %s, and %s is of type %s",
			c.title, c.protocol, provider.Name, provider.Type)
	}
	for _, entry := range harness.BuiltinTools {
		name := builtinName(entry)
		hasRule := name != entry // such as Bash(git log *), which only Claude Code understands
		if c.builtins[name] == nil || hasRule && c != claude {
			return fmt.Errorf("%s has no built-in tool %q: choose among %s",
				c.title, entry, strings.Join(slices.Sorted(maps.Keys(c.builtins)), ", "))
		}
	}
	if harness.Dir != "" {
		if info, err := os.Stat(harness.Dir); err != nil || !info.IsDir() {
			return fmt.Errorf("the working_dir %s is not a folder", harness.Dir)
		}
	}
	return nil
}

// supportedVersion accepts the version that the tests pin, and later ones of the same major version.
func (c *cli) supportedVersion(ctx context.Context, p *program) (string, error) {
	output, err := p.output(ctx, "--version")
	if err != nil {
		return "", err
	}
	found := string(versionNumber.Find(output))
	if found == "" {
		return "", fmt.Errorf("%s --version printed no version: %.200q", p.command, output)
	}
	have := "v" + found
	want := "v" + c.version
	if semver.Compare(have, want) < 0 || semver.Major(have) != semver.Major(want) {
		return "", fmt.Errorf("version %s is not supported", found)
	}
	return found, nil
}

// tryAgents starts a version that the tests have not seen, once for each different set-up of the agents.
// A release may drop a setting or a flag that Runnel passes, and would then fail every run.
func (c *cli) tryAgents(ctx context.Context, p *program, version string, agents []Agent) error {
	tried := map[string]bool{}
	for _, a := range agents {
		harness := a.Harness
		harness.Dir = "" // a trial leaves the agent's own folder alone
		_, modelName, _ := strings.Cut(a.Model, "/")
		setup := fmt.Sprint(harness, modelName)
		if tried[setup] {
			continue
		}
		tried[setup] = true
		err := c.try(ctx, &launch{
			Harness: &harness, program: p, model: modelName, system: "This is a trial.",
			messages: []model.Message{{Role: model.User, Text: "Hello."}},
		})
		if err != nil {
			return fmt.Errorf("version %s does not start as Runnel sets it up for %s: %w", version, a.Name, err)
		}
	}
	return nil
}

// try takes a CLI as far as its first request for a turn, which is never sent to a model.
func (c *cli) try(ctx context.Context, l *launch) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	process, err := c.start(ctx, l, []listedTool{placeholder})
	if err != nil {
		return err
	}
	select {
	case <-process.requests:
	case <-process.ended.Done():
		err = context.Cause(process.ended)
	case <-ctx.Done():
		err = fmt.Errorf("did not ask for a turn: %w", ctx.Err())
	}
	process.stop()
	if err != nil {
		return fmt.Errorf("%w%s", err, stderrTail(process.child))
	}
	return nil
}
