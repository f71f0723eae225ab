package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/base/names"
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
		const expected = `"mcpServers", "servers", or entries with a command or a url`
		return Imported{}, fmt.Errorf("%s has no MCP servers: expected %s", filename, expected)
	}
	im := importer{
		stdioScope:    stdioScope,
		inputs:        findInputs(root),
		specs:         map[string]ServerSpec{},
		originalNames: map[string]string{},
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

// importer collects the servers of one file that can be added, and notes on the others.
type importer struct {
	Imported
	stdioScope string
	inputs     map[string]input
	taken      []string // the names of the servers that the configuration has already

	specs         map[string]ServerSpec
	originalNames map[string]string // for each name that is given out, the name in the imported file
	unusable      int               // the number of entries that were skipped because of a mistake
	anyTaken      bool              // an entry was skipped because its name is taken
}

func (im *importer) note(format string, args ...any) {
	note := maskRandom(fmt.Sprintf(format, args...))
	if !slices.Contains(im.Notes, note) {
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
	im.specs[name] = spec
	im.Added = append(im.Added, name)
}

var unfitForName = regexp.MustCompile(`[^A-Za-z0-9._-]+|__+`)

// nameFor turns a name of the imported file into one that Runnel accepts. If two would become the same, the later
// one gets a number.
func (im *importer) nameFor(theirs string) string {
	const maxStem = 60 // which leaves room for a number
	stem := theirs
	if !names.Valid(stem) || unfitForName.MatchString(stem) {
		stem = strings.TrimLeft(unfitForName.ReplaceAllString(theirs, "-"), "-_.")
		stem = stem[:min(len(stem), maxStem)]
	}
	stem = cmp.Or(strings.Trim(stem, "-_."), "mcp")
	if stem == "mcp" {
		stem = "mcp-server"
	}
	name := stem
	usedByAnother := func(name string) bool { return im.originalNames[name] != "" && im.originalNames[name] != theirs }
	for n := 2; usedByAnother(name); n++ {
		name = fmt.Sprintf("%s-%d", stem[:min(len(stem), maxStem)], n)
	}
	im.originalNames[name] = theirs
	return name
}

// checkAlone returns the first problem of a configuration that has only this server, so that one bad entry can be
// skipped without refusing the whole import.
func checkAlone(name string, spec ServerSpec) error {
	empty, _ := document.Parse(nil, DefaultPath) // an empty file has no mistakes
	text, err := empty.Insert([]string{"mcp_servers"}, map[string]ServerSpec{name: spec})
	if err != nil {
		return err
	}
	_, err = parse(text, DefaultPath, Options{Needs: NeedNone})
	problems, ok := errors.AsType[document.Problems](err)
	if !ok {
		return err
	}
	message := strings.TrimPrefix(problems[0].Message, "mcp_servers."+name) // the note names the server already
	return errors.New(strings.TrimLeft(message, ".: "))
}
