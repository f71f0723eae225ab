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

// secretFinder collects the secrets among a configuration's values, so that they can be redacted. Both mistakes are
// costly: a key that it misses can leak, and an ordinary word that it takes is cut out of tools' results. So it goes
// by both a value's name and its shape (see shapes.go).
type secretFinder struct{ values []string }

// secrets returns the values that were found and are long enough to redact, sorted and without repeats.
func (f *secretFinder) secrets() []string {
	long := slices.DeleteFunc(slices.Clone(f.values), func(value string) bool { return len(value) < secret.MinLength })
	slices.Sort(long)
	return slices.Compact(long)
}

func (f *secretFinder) server(spec ServerSpec) {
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
		name := "" // the flag before it, as in --api-key VALUE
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
	flagName     = regexp.MustCompile(`^--?[A-Za-z][\w-]*$`)
	poolVariable = regexp.MustCompile(`\$\{(tenant|user)\}`)
	embeddedURL  = regexp.MustCompile(`[a-z][a-z0-9+.-]*://\S+`)
	// The user and password of user:password@host, with or without a scheme.
	userInfo = regexp.MustCompile(`(?:^|://)([^\s:/@]*):([^\s/]\S*)@[^\s@]+$`)
	// What userInfo takes for a password in host:8080/path@version.
	portAndPath = regexp.MustCompile(`^\d+[/?]`)
	// A short prefix and then many letters and digits, as most API keys have.
	prefixedKey = regexp.MustCompile(`^[a-z]{2,8}[-_][A-Za-z0-9]{32,}$`)
	// A name with its value, as in "--token=x", "Authorization: Bearer x" and "host=db password=x".
	namedValue = regexp.MustCompile(
		`(?:([A-Za-z][\w.-]*)(?:=-*|: ?)|(?:^|\s)(--[\w-]+) )["']?((?i:bearer |basic |token )?[^\s;&"'-][^\s;&"']*)`)
)

// credential records a value that is known to be a secret, unless it is only a placeholder. If ${tenant} or ${user}
// splits the value, it records the parts.
func (f *secretFinder) credential(value string) {
	for _, part := range poolVariable.Split(value, -1) {
		part = strings.TrimSpace(part)
		if !placeholder(part) {
			f.values = append(f.values, part)
		}
	}
}

// login records a password, and also the form in which HTTP's basic authentication sends it.
func (f *secretFinder) login(user, password string) {
	if !placeholder(password) {
		f.values = append(f.values, password, base64.StdEncoding.EncodeToString([]byte(user+":"+password)))
	}
}

func (f *secretFinder) settings(values map[string]string) {
	for name, value := range values {
		f.setting(name, value)
	}
}

// setting examines a variable or a header. These are taken for secrets unless their name or shape says otherwise.
func (f *secretFinder) setting(name, value string) {
	decided := f.literal(name, value)
	if decided || neutralName(name) {
		return
	}
	isSeparator := func(r rune) bool { return strings.ContainsRune(" \t\r\n,;", r) }
	for _, piece := range strings.FieldsFunc(poolVariable.ReplaceAllString(value, " "), isSeparator) {
		if !ordinary(piece) {
			f.credential(piece)
		}
	}
}

// literal examines a value such as a command's argument, which is a secret only if its name or its shape says so.
// It reports whether it has recognised the value: as a secret, JSON, an address or a path.
func (f *secretFinder) literal(name, value string) (recognised bool) {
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
		recognised = true
	}
	for _, address := range embeddedURL.FindAllString(value, -1) {
		f.address(address)
		recognised = true
	}
	if login := userInfo.FindStringSubmatch(value); login != nil {
		f.login(login[1], login[2])
	}
	for _, match := range namedValue.FindAllStringSubmatch(value, -1) {
		innerName := cmp.Or(match[1], match[2])
		innerValue := match[3]
		isLocation := isPath(innerValue) || embeddedURL.MatchString(innerValue)
		if secretName(innerName) && !isLocation || issuedToken.MatchString(innerValue) {
			f.credential(innerValue)
		}
	}
	return recognised
}

func (f *secretFinder) injected(arguments map[string]json.RawMessage) {
	for name, value := range arguments {
		f.json(name, gjson.ParseBytes(value))
	}
}

func (f *secretFinder) json(name string, value gjson.Result) {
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

// address records only the secret parts of a URL, because the rest of it is worth seeing in an error.
func (f *secretFinder) address(address string) {
	address = poolVariable.ReplaceAllString(strings.TrimSpace(address), "x")
	// The password is recorded as it is written too, since url.Parse decodes it, and refuses some characters in it.
	if login := userInfo.FindStringSubmatch(address); login != nil && !portAndPath.MatchString(login[2]) {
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
			f.values = append(f.values, written) // it is a secret, so its escaped form is one too
		}
	}
}
