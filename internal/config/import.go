package config

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/jsonc"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/runnel-dev/runnel/internal/config/document"
)

// Imported is the outcome of [ImportServers].
type Imported struct {
	Added []string `json:"added"`
	Notes []string `json:"notes"` // what was skipped, renamed or left out, for the user to read
}

// ImportServers adds the servers of another program's file: the mcpServers of Claude Desktop and
// Cursor, or the servers of VS Code. It skips names that are taken, and adds the rest or nothing.
// The stdio servers get stdioScope, which may be empty.
func ImportServers(path string, data []byte, filename, stdioScope string) (Imported, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // comments cannot be found in UTF-16
	if err != nil {
		return Imported{}, fmt.Errorf("%s: %w", filename, err)
	}
	source, err := document.Parse(jsonc.ToJSON(data), filename)
	if err != nil {
		return Imported{}, err
	}
	root := source.Root()
	sections := []document.Node{root.Key("mcpServers"), root.Key("servers"), root.Key("mcp").Key("servers")}
	found := slices.IndexFunc(sections, document.Node.IsMapping)
	if found < 0 {
		return Imported{}, fmt.Errorf(`%s has neither "mcpServers" nor "servers"`, filename)
	}
	im := importer{stdioScope: stdioScope}
	source.Expand = im.translate
	err = edit(path, func(doc *document.Document) ([]byte, error) {
		specs := im.read(sections[found], doc.Root().Key("mcp_servers").Keys())
		if err := source.Problems().Err(); err != nil || len(specs) == 0 {
			return nil, err
		}
		return doc.Insert([]string{"mcp_servers"}, specs)
	})
	if err != nil {
		return Imported{}, err
	}
	return im.Imported, nil
}

type importer struct {
	Imported
	stdioScope string
}

func (im *importer) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(im.Notes, note) {
		im.Notes = append(im.Notes, note)
	}
}

var (
	unfitForName     = regexp.MustCompile(`[^A-Za-z0-9._-]+|__+`)
	unfitForVariable = regexp.MustCompile(`\W`)
	foreignVariable  = regexp.MustCompile(`\$\{(env:|input:)?([^}]+)\}`)
)

func (im *importer) read(section document.Node, taken []string) map[string]ServerSpec {
	specs := map[string]ServerSpec{}
	for _, theirs := range section.Keys() {
		at, name := section.Key(theirs), strings.Trim(unfitForName.ReplaceAllString(theirs, "-"), "-_.")
		if name == "mcp" || name == "" {
			name = "mcp-server"
		}
		switch {
		case at.Key("disabled").Source() == "true" || at.Key("enabled").Source() == "false":
			im.note("%s: skipped, as it is disabled", theirs)
		case slices.Contains(taken, name) || slices.Contains(im.Added, name):
			im.note("%s: skipped, as there is a server named %s already", theirs, name)
		default:
			if name != theirs {
				im.note("%s: renamed to %s", theirs, name)
			}
			specs[name], im.Added = im.server(at, name), append(im.Added, name)
		}
	}
	return specs
}

func (im *importer) server(at document.Node, name string) ServerSpec {
	var spec ServerSpec
	var kind string
	targets := map[string]any{
		"command": &spec.Command, "args": &spec.Args, "env": &spec.Env, "cwd": &spec.Dir, "headers": &spec.Headers,
		"url": &spec.URL, "serverUrl": &spec.URL, "httpUrl": &spec.URL, "type": &kind, "transport": &kind,
		"disabled": new(bool), "enabled": new(bool),
	}
	for _, key := range at.Keys() {
		if target := targets[key]; target != nil {
			at.Key(key).Decode(target)
		} else {
			im.note("%s: %q was not imported", name, key)
		}
	}
	if cmp.Or(spec.Command, spec.URL) == "" {
		at.Errorf("expected a command or a url")
	}
	if spec.Command != "" {
		spec.Scope = im.stdioScope
	}
	if spec.Transport = kind; strings.HasPrefix(kind, "streamable") {
		spec.Transport = "http"
	}
	return spec
}

// translate rewrites the variables of VS Code and Cursor as ours.
func (im *importer) translate(_ document.Node, text string) (string, bool) {
	return foreignVariable.ReplaceAllStringFunc(text, func(match string) string {
		parts := foreignVariable.FindStringSubmatch(match)
		switch kind, name := parts[1], parts[2]; {
		case kind == "input:":
			name = strings.ToUpper(unfitForVariable.ReplaceAllString(name, "_"))
			im.note("set the environment variable %s, which stands for %s", name, match)
			return "${" + name + "}"
		case kind == "env:":
			return "${" + name + "}"
		case name == "userHome":
			return "${HOME}"
		case name == "workspaceFolder":
			im.note("%s became the folder of the configuration file", match)
			return "."
		case name == "pathSeparator" || name == "/":
			return "/"
		}
		return match
	}), true
}
