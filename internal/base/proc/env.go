package proc

import (
	"maps"
	"os"
	"slices"
	"strings"
)

// inherited lists what programs need to run at all and what holds no secret.
var inherited = []string{
	"PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR", "TZ", "LANG", "LANGUAGE",
	"XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME",
	"SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
	"NO_PROXY", "no_proxy",
}

// addresses are inherited unless they carry credentials.
var addresses = []string{
	"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy",
}

// Environ returns a minimal environment for a child: the parent's PATH, HOME,
// locale, temporary directory, CA settings and proxies without credentials,
// overlaid with extra.
func Environ(extra map[string]string) []string {
	vars := map[string]string{}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		if slices.Contains(inherited, name) || strings.HasPrefix(name, "LC_") ||
			slices.Contains(addresses, name) && !strings.Contains(value, "@") {
			vars[name] = value
		}
	}
	maps.Copy(vars, extra)

	env := make([]string, 0, len(vars))
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		env = append(env, name+"="+vars[name])
	}
	return env
}
