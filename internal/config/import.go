package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/config/document"
)

// Imported is the outcome of [ImportServers].
type Imported struct {
	Added []string `json:"added"`
	Notes []string `json:"notes"` // what was skipped, renamed or left out, for the user to read
}

// ImportServers adds the servers of another program's file, and notes each that it skips. It fails
// if it adds none and some are unusable. The stdio servers get stdioScope, which may be empty.
// Neither notes nor errors repeat a value of the file, since any may be a secret.
func ImportServers(path string, data []byte, filename, stdioScope string) (Imported, error) {
	root, err := parseForeign(data, filename)
	if err != nil {
		return Imported{}, err
	}
	entries, found := findEntries(root, filename)
	if !found {
		return Imported{}, fmt.Errorf(
			`%s has no MCP servers: expected "mcpServers", "servers", or entries with a command or a url`, filename)
	}
	im := importer{
		stdioScope: stdioScope, inputs: findInputs(root), specs: map[string]ServerSpec{}, named: map[string]string{},
	}
	err = edit(path, func(doc *document.Document) ([]byte, error) {
		im.taken = doc.Root().Key("mcp_servers").Keys()
		for _, e := range entries {
			im.add(e)
		}
		if len(im.specs) > 0 {
			return doc.Insert([]string{"mcp_servers"}, im.specs)
		}
		if im.unusable > 0 && !im.anyTaken {
			return nil, fmt.Errorf("%s has no server that can be imported:\n%s", filename, strings.Join(im.Notes, "\n"))
		}
		return nil, nil
	})
	if err != nil {
		return Imported{}, err
	}
	return im.Imported, nil
}

type importer struct {
	Imported
	stdioScope string
	inputs     map[string]input
	taken      []string // by the configuration

	specs    map[string]ServerSpec
	named    map[string]string // their name for each of ours
	unusable int
	anyTaken bool
}

func (im *importer) note(format string, args ...any) {
	if note := maskRandom(fmt.Sprintf(format, args...)); !slices.Contains(im.Notes, note) {
		im.Notes = append(im.Notes, note)
	}
}

func (im *importer) add(e entry) {
	if e.disabled() {
		im.note("%s: skipped, as it is disabled", e.name)
		return
	}
	name := im.nameFor(e.name)
	if _, added := im.specs[name]; added || slices.Contains(im.taken, name) {
		im.note("%s: skipped, as there is a server named %s already", e.name, name)
		im.anyTaken = true
		return
	}

	t := translator{name: name, inputs: im.inputs}
	spec, err := t.server(e)
	if spec.Command != "" {
		spec.Scope = im.stdioScope
	}
	if err == nil {
		err = checkAlone(name, spec)
	}
	if err != nil {
		im.note("%s: skipped: %v", e.name, err)
		im.unusable++
		return
	}
	if name != e.name {
		im.note("%s: renamed to %s", e.name, name)
	}
	for _, note := range t.notes {
		im.note("%s", note)
	}
	im.specs[name], im.Added = spec, append(im.Added, name)
}

var unfitForName = regexp.MustCompile(`[^A-Za-z0-9._-]+|__+`)

// nameFor returns a name that Runnel accepts. Different names of the file stay different.
func (im *importer) nameFor(theirs string) string {
	const maxStem = 60 // which leaves room for a number
	stem := theirs
	if !ValidName(stem) || unfitForName.MatchString(stem) {
		stem = strings.TrimLeft(unfitForName.ReplaceAllString(theirs, "-"), "-_.")
		stem = stem[:min(len(stem), maxStem)]
	}
	stem = cmp.Or(strings.Trim(stem, "-_."), "mcp")
	if stem == "mcp" {
		stem = "mcp-server"
	}
	name := stem
	for n := 2; cmp.Or(im.named[name], theirs) != theirs; n++ {
		name = fmt.Sprintf("%s-%d", stem[:min(len(stem), maxStem)], n)
	}
	im.named[name] = theirs
	return name
}

// checkAlone returns what a configuration with only this server would be refused for.
func checkAlone(name string, spec ServerSpec) error {
	empty, _ := document.Parse(nil, DefaultPath) // nothing in it can be wrong
	text, err := empty.Insert([]string{"mcp_servers"}, map[string]ServerSpec{name: spec})
	if err != nil {
		return err
	}
	_, err = parse(text, DefaultPath, Options{Needs: NeedNone})
	problems, ok := errors.AsType[document.Problems](err)
	if !ok {
		return err
	}
	return errors.New(strings.TrimLeft(strings.TrimPrefix(problems[0].Message, "mcp_servers."+name), ".: "))
}
