package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/base/secret"
	"github.com/runnel-dev/runnel/internal/config/document"
)

// ServerView is an MCP server as the file has it, fit to show: variables are not expanded, and
// credentials and the values of env, headers and inject are masked.
type ServerView struct {
	Name      string          `json:"name"`
	Transport string          `json:"transport"`
	Target    string          `json:"target"` // the command line or the URL
	Settings  json.RawMessage `json:"settings"`
}

// ServerViews returns a view of each MCP server, in the order of the file.
func (c *Config) ServerViews() []ServerView { return slices.Clone(c.views) }

// ServerView returns the view of one MCP server.
func (c *Config) ServerView(name string) (ServerView, error) {
	at := slices.Index(c.ServerNames(), name)
	if at < 0 {
		return ServerView{}, unknown("MCP server", name, c.ServerNames())
	}
	return c.views[at], nil
}

var (
	maskedKeys = []string{
		"env", "headers", "user_token_headers", "inject", "bearer_token", "client_secret", "private_key",
	}
	onlyVariables = regexp.MustCompile(`^(?:Bearer |Basic )?(?:\$\{\w+\})+$`)
)

func (l *loader) view(at document.Node, name string) ServerView {
	var settings map[string]any
	decoder := json.NewDecoder(bytes.NewReader(at.SourceJSON()))
	decoder.UseNumber()
	_ = decoder.Decode(&settings) // an entry that is no mapping has been reported

	written := ServerSpec{
		Command:      at.Key("command").Source(),
		URL:          at.Key("url").Source(),
		UserTokenURL: at.Key("user_token_url").Source(),
	}
	args, _ := settings["args"].([]any)
	for i := range args {
		written.Args = append(written.Args, at.Key("args").Index(i).Source())
	}
	var found finder
	found.server(written)
	found.address(at.Key("oauth").Key("token_url").Source())
	hide := found.masker()

	view := ServerView{Name: name, Transport: "stdio", Target: hide(written.URL)}
	if path, _, _ := strings.Cut(written.URL, "?"); strings.HasSuffix(strings.TrimSuffix(path, "/"), "/sse") {
		view.Transport = "sse"
	} else if written.URL != "" {
		view.Transport = "http"
	} else {
		view.Target = hide(strings.Join(append([]string{written.Command}, written.Args...), " "))
	}
	view.Transport = cmp.Or(at.Key("transport").Source(), view.Transport)
	view.Settings, _ = json.Marshal(mask(settings, false, hide)) // it came from JSON
	return view
}

var variableDefault = regexp.MustCompile(`\$\{(\w+):-([^}]+)\}`)

// masker returns a function that masks what was found, however short, and secret defaults.
func (f *finder) masker() func(string) string {
	slices.SortFunc(f.values, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, value := range f.values {
		if !onlyVariables.MatchString(value) {
			pairs = append(pairs, value, secret.Mask)
		}
	}
	replacer := strings.NewReplacer(pairs...)
	return func(text string) string {
		return variableDefault.ReplaceAllStringFunc(maskRandom(replacer.Replace(text)), func(match string) string {
			var found finder
			parts := variableDefault.FindStringSubmatch(match)
			found.setting(parts[1], parts[2])
			if len(found.values) > 0 {
				return "${" + parts[1] + ":-" + secret.Mask + "}"
			}
			return match
		})
	}
}

var longRun = regexp.MustCompile(`[A-Za-z0-9]{24,}`)

// maskRandom masks whatever may be a key. What is only shown can lose more than what is redacted.
func maskRandom(text string) string {
	return longRun.ReplaceAllStringFunc(text, func(part string) string {
		if strings.ContainsAny(part, "0123456789") && !ordinaryWords(part) {
			return secret.Mask
		}
		return part
	})
}

func mask(value any, all bool, hide func(string) string) any {
	switch value := value.(type) {
	case map[string]any:
		for key, member := range value {
			value[key] = mask(member, all || slices.Contains(maskedKeys, key), hide)
		}
		return value
	case []any:
		for i, item := range value {
			value[i] = mask(item, all, hide)
		}
		return value
	case json.Number:
		if !all && hide(value.String()) == value.String() {
			return value
		}
	case string:
		if !all || onlyVariables.MatchString(value) {
			return hide(value)
		}
	default:
		if !all {
			return value
		}
	}
	return secret.Mask
}
