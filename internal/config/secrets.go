package config

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/secret"
)

// finder collects the secrets among a configuration's values. Redacting an ordinary word corrupts
// tool results and missing a key leaks it, so it goes by both a value's name and its shape.
type finder struct{ values []string }

// secrets returns those long enough to redact.
func (f *finder) secrets() []string {
	long := slices.DeleteFunc(slices.Clone(f.values), func(value string) bool { return len(value) < secret.MinLength })
	slices.Sort(long)
	return slices.Compact(long)
}

func (f *finder) server(spec ServerSpec) {
	f.credential(spec.BearerToken)
	f.literal("", spec.Command)
	f.address(spec.URL)
	f.address(spec.UserTokenURL)
	f.settings(spec.Env)
	f.settings(spec.Headers)
	f.settings(spec.UserTokenHeaders)
	if oauth := spec.OAuth; oauth != nil {
		f.credential(oauth.PrivateKey)
		f.login(oauth.ClientID, oauth.ClientSecret)
		f.address(oauth.TokenURL)
	}
	for i, arg := range spec.Args {
		name := ""
		if i > 0 && flagName.MatchString(spec.Args[i-1]) && !flagName.MatchString(arg) {
			name = spec.Args[i-1]
		}
		f.literal(name, arg)
	}
	f.injected(spec.Inject)
	for _, tool := range spec.Tools {
		f.injected(tool.Inject)
	}
}

var (
	flagName    = regexp.MustCompile(`^--?[A-Za-z][\w-]*$`)
	poolName    = regexp.MustCompile(`\$\{(tenant|user)\}`)
	embeddedURL = regexp.MustCompile(`[a-z][a-z0-9+.-]*://\S+`)
	userInfo    = regexp.MustCompile(`(?:^|://)([^\s:/@]*):([^\s/]\S*)@[^\s@]+$`)
	port        = regexp.MustCompile(`^\d+[/?]`)
	// A maker's short prefix and a long run, as most keys have.
	prefixedKey = regexp.MustCompile(`^[a-z]{2,8}[-_][A-Za-z0-9]{32,}$`)
	// As in "--token=x", "Authorization: Bearer x" and "host=db password=x".
	pair = regexp.MustCompile(
		`(?:([A-Za-z][\w.-]*)(?:=-*|: ?)|(?:^|\s)(--[\w-]+) )["']?((?i:bearer |basic |token )?[^\s;&"'-][^\s;&"']*)`)
)

// credential takes a value that is a secret by its place, unless it is a placeholder.
func (f *finder) credential(value string) {
	for _, part := range poolName.Split(value, -1) {
		part = strings.TrimSpace(part)
		if !placeholder(part) {
			f.values = append(f.values, part)
		}
	}
}

// login takes a password, also as HTTP's basic authentication sends it.
func (f *finder) login(user, password string) {
	if !placeholder(password) {
		f.values = append(f.values, password, base64.StdEncoding.EncodeToString([]byte(user+":"+password)))
	}
}

func (f *finder) settings(values map[string]string) {
	for name, value := range values {
		f.setting(name, value)
	}
}

// setting takes a variable or a header: a secret unless its name or its shape says otherwise.
func (f *finder) setting(name, value string) {
	if f.literal(name, value) || neutralName(name) {
		return
	}
	for _, piece := range strings.FieldsFunc(poolName.ReplaceAllString(value, " "), func(r rune) bool {
		return strings.ContainsRune(" \t\r\n,;", r)
	}) {
		if !ordinary(piece) {
			f.credential(piece)
		}
	}
}

// literal takes an argument: a secret only if its name or its shape says so. It reports whether
// that settles the matter.
func (f *finder) literal(name, value string) (settled bool) {
	value = strings.TrimSpace(value)
	switch {
	case value == "":
		return true
	case gjson.Valid(value) && strings.ContainsAny(value[:1], "{["):
		f.json(name, gjson.Parse(value))
		if secretName(name) {
			f.credential(value)
		}
		return true
	case value[0] == '"' && gjson.Valid(value): // as where JSON has been quoted for a shell
		return f.literal(name, gjson.Parse(value).Str)
	case embeddedURL.FindString(value) == value:
		f.address(value)
		return true
	case isPath(value):
		return true
	case secretName(name) || issuedToken.MatchString(value) || prefixedKey.MatchString(value) && !neutralName(name):
		f.credential(value)
		settled = true
	}
	for _, address := range embeddedURL.FindAllString(value, -1) {
		f.address(address)
		settled = true
	}
	if login := userInfo.FindStringSubmatch(value); login != nil {
		f.login(login[1], login[2])
	}
	for _, match := range pair.FindAllStringSubmatch(value, -1) {
		if secretName(match[1]+match[2]) && !isPath(match[3]) && !embeddedURL.MatchString(match[3]) ||
			issuedToken.MatchString(match[3]) {
			f.credential(match[3])
		}
	}
	return settled
}

func (f *finder) injected(arguments map[string]json.RawMessage) {
	for name, value := range arguments {
		f.json(name, gjson.ParseBytes(value))
	}
}

func (f *finder) json(name string, value gjson.Result) {
	switch {
	case value.IsObject():
		for key, member := range value.ForEach {
			f.json(key.Str, member)
		}
	case value.IsArray():
		for _, item := range value.ForEach {
			f.json(name, item)
		}
	case value.Type == gjson.String || value.Type == gjson.Number:
		f.literal(name, value.String())
	}
}

// address takes the secret parts of a URL. The rest of it is worth seeing in an error.
func (f *finder) address(address string) {
	address = poolName.ReplaceAllString(strings.TrimSpace(address), "x")
	// The password as written, which may be one that the parser refuses.
	if login := userInfo.FindStringSubmatch(address); login != nil && !port.MatchString(login[2]) {
		f.login(login[1], login[2])
	}
	u, err := url.Parse(address)
	if err != nil {
		return
	}
	if password, ok := u.User.Password(); ok {
		f.login(u.User.Username(), password)
	}
	for _, part := range append(strings.Split(u.Path, "/"), u.User.Username()) {
		if len(part) >= 16 && !ordinaryWords(part) || issuedToken.MatchString(part) {
			f.credential(part)
		}
	}
	for parameter := range strings.SplitSeq(u.RawQuery, "&") {
		name, written, _ := strings.Cut(parameter, "=")
		value, _ := url.QueryUnescape(written)
		count := len(f.values)
		f.setting(name, cmp.Or(value, written))
		if len(f.values) > count {
			f.values = append(f.values, written)
		}
	}
}
