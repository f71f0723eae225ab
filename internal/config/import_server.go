package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"golang.org/x/net/http/httpguts"
)

// This file turns another program's entry for a server into ours. Keys are written as [plainKey] gives them.

var (
	urlKeys = []string{"url", "serverurl", "httpurl", "sseurl", "baseurl", "uri"}
	// These keys are dropped without a note. They say nothing of how a server is reached, or have been read already.
	ignoredKeys = []string{
		"name", "id", "description", "source", "gallery", "version", "disabled", "enabled", "isactive",
	}
)

// translator turns one entry into a ServerSpec, with notes on what it had to change or leave out.
type translator struct {
	name   string
	inputs map[string]input
	notes  []string

	spec ServerSpec
	kind string // the transport, as the entry calls it
	// line is a command that may have its arguments in the same text.
	line string
}

func (t *translator) note(format string, args ...any) {
	t.notes = append(t.notes, fmt.Sprintf(format, args...))
}

func (t *translator) server(e entry) (ServerSpec, error) {
	if address := e.value.Str; strings.Contains(address, "://") {
		return ServerSpec{URL: t.expand(address)}, nil
	}
	if err := t.read(e.value); err != nil {
		return ServerSpec{}, err
	}
	hasCommand := t.line != "" || t.spec.Command != ""
	var err error
	switch {
	case t.kind == "ws" || t.kind == "websocket":
		err = errors.New("WebSocket is not a transport of MCP")
	case t.spec.URL != "" && (!hasCommand || t.kind != "" && t.kind != "stdio" && t.kind != "local"):
		t.finishRemote(hasCommand)
	case hasCommand:
		err = t.finishLocal(e.project)
	case e.value.Get("settings").Exists() || e.value.Get("source").Str == "extension":
		err = errors.New("an extension of the editor starts it, and the file has no command for it")
	default:
		err = errors.New("it has neither a command nor a url")
	}
	return t.spec, err
}

func (t *translator) read(object gjson.Result) error {
	for _, m := range members(object) {
		if isEmpty(m.value) {
			continue
		}
		if err := t.readMember(m); err != nil {
			return fmt.Errorf("%s: %w", m.key, err)
		}
	}
	return nil
}

// isEmpty is true of what programs write for a setting that is not in use.
func isEmpty(value gjson.Result) bool {
	if value.IsArray() || value.IsObject() {
		return strings.Trim(value.Raw, "[]{} \t\r\n") == ""
	}
	return isFalse(value) || strings.TrimSpace(written(value)) == ""
}

// isFalse also knows YAML's other spellings, which [keepSpelling] has made into text.
func isFalse(value gjson.Result) bool {
	return value.Type == gjson.False || value.Str == "False" || value.Str == "FALSE"
}

func (t *translator) readMember(m member) (err error) {
	spec := &t.spec
	value := m.value
	key := plainKey(m.key)
	switch {
	case key == "command" && value.IsObject(): // Zed puts the path, args and env under command
		spec.Command = t.expand(written(value.Get("path")))
		return t.read(value.Get(`{args,env}`))
	case key == "transport" && value.IsObject():
		return t.read(value)
	case key == "command" && value.IsArray():
		words, err := t.list(value)
		if err == nil {
			t.setCommand(words)
		}
		return err
	case key == "command":
		t.line = strings.TrimSpace(t.expand(written(value)))
	case key == "args":
		words, err := t.list(value)
		spec.Args = append(spec.Args, words...)
		return err
	case key == "env" || key == "environment":
		spec.Env, err = t.pairs(value)
	case key == "headers" || key == "httpheaders":
		spec.Headers, err = t.headers(value)
	case key == "cwd" || key == "workingdirectory":
		spec.Dir = t.expand(written(value))
	case slices.Contains(urlKeys, key) && value.Type == gjson.String:
		t.setURL(key, value.Str)
	case key == "type" || key == "transport" || key == "transporttype":
		t.kind = cmp.Or(t.kind, plainKey(written(value)))
	case key == "bearertoken":
		spec.BearerToken = t.expandSetting(written(value))
	case key == "oauth" && value.IsObject():
		t.readOAuth(value)
	case !slices.Contains(ignoredKeys, key) && !isRemark(m.key):
		t.note("%s: %q was not imported", t.name, m.key)
	}
	return err
}

// setCommand takes the first word for the command, and puts the others before the arguments that there are.
func (t *translator) setCommand(words []string) {
	t.spec.Command = words[0]
	t.spec.Args = slices.Concat(words[1:], t.spec.Args)
}

// setURL sets the URL, and the transport if the key implies one. Of several URLs the first counts, except that
// httpUrl always does, as it does in Gemini CLI.
func (t *translator) setURL(key, address string) {
	switch {
	case key == "httpurl":
		t.kind = "streamablehttp"
	case t.spec.URL != "":
		return
	case key == "sseurl":
		t.kind = "sse"
	}
	t.spec.URL = t.expand(strings.TrimSpace(address))
}

func (t *translator) list(value gjson.Result) ([]string, error) {
	if value.Type == gjson.String {
		return splitWords(t.expand(value.Str)), nil
	}
	var words []string
	for _, item := range value.Array() {
		if item.Type == gjson.JSON || item.Type == gjson.Null {
			return nil, errors.New("expected a list of single values")
		}
		words = append(words, t.expand(written(item)))
	}
	return words, nil
}

func (t *translator) pairs(value gjson.Result) (map[string]string, error) {
	if !value.IsObject() {
		return nil, errors.New("expected names with values")
	}
	pairs := map[string]string{}
	for _, m := range members(value) {
		if m.value.Type != gjson.Null {
			pairs[m.key] = t.expandSetting(written(m.value))
		}
	}
	return pairs, nil
}

// headers reads an entry's headers. Its error leaves out a bad name, which may be a whole header with its secret.
func (t *translator) headers(value gjson.Result) (map[string]string, error) {
	headers, err := t.pairs(value)
	for name := range headers {
		if !httpguts.ValidHeaderFieldName(name) {
			return nil, errors.New("one has an invalid name")
		}
	}
	return headers, err
}

// written returns a string's text, "" for null, and any other value as compact JSON with the digits that it has.
// [gjson.Result.String] would turn 1.10 into 1.1.
func written(value gjson.Result) string {
	if value.Type == gjson.String || value.Type == gjson.Null {
		return value.Str
	}
	return value.Get("@ugly").Raw
}

// readOAuth takes the details of a sign-in, which is what these programs mean by OAuth.
func (t *translator) readOAuth(object gjson.Result) {
	oauth := OAuthSpec{SignIn: true}
	for _, m := range members(object) {
		key := plainKey(m.key)
		switch {
		case isEmpty(m.value) || key == "enabled":
		case key == "clientid":
			oauth.ClientID = t.expandSetting(written(m.value))
		case key == "clientsecret":
			oauth.ClientSecret = t.expandSetting(written(m.value))
		case key == "scope" || key == "scopes":
			oauth.Scopes = strings.Fields(t.expand(strings.Join(texts(m.value), " ")))
		case key == "redirecturi":
			oauth.RedirectURL = t.expand(written(m.value))
		case key == "callbackport":
			oauth.RedirectURL = fmt.Sprintf("http://localhost:%d/callback", m.value.Int())
		default:
			t.note("%s: %q was not imported", t.name, "oauth."+m.key)
		}
	}
	if !isFalse(object.Get("enabled")) {
		t.spec.OAuth = &oauth
	}
}

func (t *translator) finishRemote(hadCommand bool) {
	spec := &t.spec
	if hadCommand || len(spec.Args)+len(spec.Env) > 0 || spec.Dir != "" {
		t.note("%s: it has a url, so its command, args, env and folder were not imported", t.name)
	}
	spec.Command = ""
	spec.Args = nil
	spec.Env = nil
	spec.Dir = ""

	switch {
	case t.kind == "sse":
		spec.Transport = "sse"
	case t.kind == "http" && defaultTransport(spec.URL) == "sse":
		// VS Code means either transport by "http", so the address decides.
	case t.kind == "http" || strings.HasPrefix(t.kind, "streamable"):
		spec.Transport = "http"
	}
}

var (
	shellSyntax = regexp.MustCompile(`^\w+=|\s(?:&&|\|\|?|\d?>)|;\s`)
	// A command with a space is one path, unless it starts with a bare name or goes on with a flag or another path.
	hasArguments   = regexp.MustCompile(`^[^/\\\s]+\s|^["']|\s-+\w|\s\.?/`)
	windowsCommand = regexp.MustCompile(`(?i)^[a-z]:[/\\]|\.(?:exe|cmd|bat)$`)
	homeFolder     = regexp.MustCompile(`^(?:~|\$HOME)/`)
)

func (t *translator) finishLocal(project string) error {
	spec := &t.spec
	if spec.URL != "" || len(spec.Headers) > 0 || spec.BearerToken != "" || spec.OAuth != nil {
		t.note("%s: it has a command, so its url, headers and credentials were not imported", t.name)
	}
	spec.URL = ""
	spec.Headers = nil
	spec.BearerToken = ""
	spec.OAuth = nil

	spec.Command = cmp.Or(t.line, spec.Command)
	_, err := os.Stat(t.line)
	namesFile := err == nil
	if !namesFile && hasArguments.MatchString(t.line) {
		if shellSyntax.MatchString(t.line) {
			return errors.New("its command is a line for a shell: write it as sh with the args -c and that line")
		}
		t.setCommand(splitWords(t.line))
	}
	program := strings.TrimSuffix(strings.ToLower(spec.Command), ".exe")
	if program == "cmd" && len(spec.Args) > 1 && strings.EqualFold(spec.Args[0], "/c") {
		words := spec.Args[1:]
		if len(words) == 1 && hasArguments.MatchString(words[0]) {
			words = splitWords(words[0])
		}
		spec.Args = nil
		t.setCommand(words)
		t.note("%s: Windows' cmd /c was left out", t.name)
	}
	if windowsCommand.MatchString(spec.Command) {
		t.note("%s: its command is a Windows program, which may need changing", t.name)
	}
	spec.Command = homeFolder.ReplaceAllLiteralString(spec.Command, "${HOME}/")
	spec.Dir = cmp.Or(homeFolder.ReplaceAllLiteralString(spec.Dir, "${HOME}/"), project)
	return nil
}

var (
	shellWord  = regexp.MustCompile(`(?:"[^"]*"|'[^']*'|\$\{[^}]*\}|\S)+`)
	quotedPart = regexp.MustCompile(`"([^"]*)"|'([^']*)'`)
)

// splitWords splits at spaces outside quotes, and drops the quotes.
func splitWords(line string) []string {
	words := shellWord.FindAllString(line, -1)
	for i, word := range words {
		words[i] = quotedPart.ReplaceAllString(word, "$1$2")
	}
	return words
}
