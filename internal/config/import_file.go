package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/jsonc"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/runnel-dev/runnel/internal/config/document"
)

// This file finds the servers in another program's file.

var (
	codeFence = regexp.MustCompile("(?m)^```.*$")
	jsonStart = regexp.MustCompile(`^\s*(?:[{\["]|/[/*])`)
	// A README often shows members without the braces around them.
	bareMember = regexp.MustCompile(`^\s*"[^"]*"\s*:\s*[{\["]`)
)

// parseForeign reads YAML, or JSON as editors allow it and people paste it.
func parseForeign(data []byte, filename string) (gjson.Result, error) {
	if strings.EqualFold(filepath.Ext(filename), ".toml") {
		return gjson.Result{}, fmt.Errorf("%s: only JSON and YAML can be imported, not TOML", filename)
	}
	// UTF-16 is converted first, because the steps below look for UTF-8.
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return gjson.Result{}, fmt.Errorf("%s: %w", filename, err)
	}
	data = codeFence.ReplaceAll(data, nil)
	if jsonStart.Match(data) {
		data = jsonc.ToJSON(data)
	}
	if bareMember.Match(data) {
		data = slices.Concat([]byte("{"), bytes.TrimRight(data, ", \t\r\n"), []byte("}"))
	}
	source, err := document.Parse(data, filename)
	if err != nil {
		return gjson.Result{}, err
	}
	if source.JSON {
		// The text itself is used, so that the last of two equal keys counts, as it does for the other program.
		return gjson.ParseBytes(source.Text), nil
	}
	keepSpelling(source.Tree)
	return gjson.ParseBytes(source.Root().SourceJSON()), nil
}

// keepSpelling makes a text of each number or boolean that JSON would spell differently, such as 007, +1 or True.
// A server gets its arguments and variables as text, in which the spelling matters.
func keepSpelling(n *yaml.Node) {
	if slices.Contains([]string{"!!int", "!!float", "!!bool"}, n.Tag) && !json.Valid([]byte(n.Value)) {
		n.Tag = "!!str"
	}
	for _, child := range n.Content {
		keepSpelling(child)
	}
}

type member struct {
	key   string
	value gjson.Result
}

// members returns the members of an object in order, or nil for any other value. A repeated key has its last value.
func members(object gjson.Result) (all []member) {
	if !object.IsObject() {
		return nil
	}
	places := map[string]int{}
	for key, value := range object.ForEach {
		if at, repeated := places[key.Str]; repeated {
			all[at].value = value
			continue
		}
		places[key.Str] = len(all)
		all = append(all, member{key.Str, value})
	}
	return all
}

var wordSeparators = strings.NewReplacer("_", "", "-", "")

// plainKey is the same for serverUrl, serverURL and server_url.
func plainKey(key string) string { return wordSeparators.Replace(strings.ToLower(key)) }

// entry is one server of the file.
type entry struct {
	name     string
	value    gjson.Result
	project  string // the folder that Claude Code starts it in, if the file says
	excluded bool   // a list elsewhere in the file turns it off
}

func (e entry) disabled() bool {
	for _, m := range members(e.value) {
		switch plainKey(m.key) + "=" + strings.ToLower(written(m.value)) {
		case "disabled=true", "enabled=false", "isactive=false":
			return true
		}
	}
	return e.excluded
}

// isTarget reports whether a member is a command or a url, which may be empty.
func (m member) isTarget() bool {
	key := plainKey(m.key)
	return key == "command" && (!m.value.IsObject() || m.value.Get("path").Exists()) ||
		slices.Contains(urlKeys, key) && m.value.Type == gjson.String
}

// looksLikeServer reports whether an object has a command or a url, itself or under "transport".
func looksLikeServer(value gjson.Result) bool {
	return slices.ContainsFunc(members(value), func(m member) bool {
		return m.isTarget() || plainKey(m.key) == "transport" && looksLikeServer(m.value)
	})
}

// serverSections are the objects within a server, which may have a command or a url of their own.
var serverSections = []string{"transport", "env", "environment", "headers", "httpheaders", "oauth", "settings"}

// isOneServer reports whether an object is a server, and not a collection of servers. A collection can look like a
// server too, if it has a stray empty url or one of its servers is named "transport".
func isOneServer(value gjson.Result) bool {
	hasTarget, hasServers := false, false
	for _, m := range members(value) {
		hasTarget = hasTarget || m.isTarget() && !isEmpty(m.value)
		hasServers = hasServers || looksLikeServer(m.value) && !slices.Contains(serverSections, plainKey(m.key))
	}
	return looksLikeServer(value) && (hasTarget || value.Get("name").Str != "" || !hasServers)
}

func holdsServers(value gjson.Result) (found bool) {
	for _, item := range value.ForEach {
		found = found || isOneServer(item)
	}
	return found
}

// findEntries returns the file's servers. found is false if the file has no place for servers, not even an empty one.
func findEntries(root gjson.Result, filename string) (entries []entry, found bool) {
	var f entryFinder
	f.search(root, "", "", 0)
	switch {
	case f.found:
	case isOneServer(root):
		stem := strings.TrimSuffix(filepath.Base(filename), filepath.Ext(filename))
		f.entries = []entry{{name: shownName(cmp.Or(written(root.Get("name")), stem)), value: root}}
	case holdsServers(root):
		f.take(root, root, "")
		// The servers stand among the file's other settings here, so only objects are taken for servers.
		f.entries = slices.DeleteFunc(f.entries, func(e entry) bool { return !e.value.IsObject() })
	default:
		return nil, false
	}
	excluded := texts(root.Get("mcp.excluded")) // Gemini CLI lists the disabled servers here
	for i, e := range f.entries {
		f.entries[i].excluded = e.excluded || slices.Contains(excluded, e.name)
	}
	return f.entries, true
}

type entryFinder struct {
	entries []entry
	found   bool
}

// search finds the sections of servers in an object, which is the value of objectKey. It looks inside other
// settings too: those of an editor, of a dev container, or of each project of Claude Code.
func (f *entryFinder) search(object gjson.Result, objectKey, project string, depth int) {
	const maxDepth = 5
	for _, m := range members(object) {
		key := plainKey(m.key)
		switch {
		case !m.value.IsObject() && !m.value.IsArray(), key == "env":
			// A single value holds no servers, and a variable named MCP_SERVERS is not a section of them.
		case key == "mcpservers", strings.HasSuffix(key, ".mcpservers"),
			key == "contextservers", key == "mcp.servers",
			key == "servers" && (depth == 0 || objectKey == "mcp"),
			key == "mcp" && holdsServers(m.value) && !isOneServer(m.value):
			f.take(m.value, object, project)
		case objectKey == "projects" && filepath.IsAbs(m.key):
			f.search(m.value, key, m.key, depth+1)
		case depth < maxDepth:
			f.search(m.value, key, project, depth+1)
		}
	}
}

// take adds the servers of an object or a list, which is a member of parent.
func (f *entryFinder) take(section, parent gjson.Result, project string) {
	f.found = true
	all := members(section)
	if section.IsArray() {
		for i, item := range section.Array() {
			name := cmp.Or(written(item.Get("name")), written(item.Get("id")), fmt.Sprint("server-", i+1))
			all = append(all, member{name, item})
		}
	}
	disabled := texts(parent.Get("disabledMcpServers"))
	for _, m := range all {
		if m.value.IsObject() || !isRemark(m.key) {
			f.entries = append(f.entries, entry{
				name: shownName(m.key), value: m.value, project: project, excluded: slices.Contains(disabled, m.key),
			})
		}
	}
}

// isRemark reports whether a key is one that people use for comments, or editors for a schema.
func isRemark(key string) bool { return strings.IndexAny(key, "_$/#") == 0 }

// shownName reduces a server's name to its host if it is an address, whose path or query may contain a key.
func shownName(name string) string {
	if u, err := url.Parse(name); err == nil && u.Host != "" {
		return u.Hostname()
	}
	return name
}

func texts(list gjson.Result) (all []string) {
	for _, item := range list.Array() {
		all = append(all, written(item))
	}
	return all
}

// input is a value that VS Code asks its user for.
type input struct {
	password     bool
	defaultValue string
}

func findInputs(root gjson.Result) map[string]input {
	inputs := map[string]input{}
	for _, item := range append(root.Get("inputs").Array(), root.Get("mcp.inputs").Array()...) {
		id := written(item.Get("id"))
		inputs[id] = input{password: item.Get("password").Bool(), defaultValue: written(item.Get("default"))}
	}
	return inputs
}
