//go:build interop

package web_test

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
)

// controls are what a browser script can make happen outside the browser, by name.
type controls map[string]func()

// installBrowserTools runs once, because the browser tests run side by side.
var installBrowserTools = sync.OnceValues(func() ([]byte, error) {
	return exec.Command(filepath.Join(testkit.Root(), "scripts", "lint-console.sh"), "--install").CombinedOutput()
})

// browse runs testdata/console/AREA.mjs, which drives the service's console in Chromium. The script has the controls
// "outage", "freeze" and "recover" beside its own. env is further variables for it, as NAME=value.
// With RUNNEL_SCREENSHOTS set to a folder, it saves pictures of the views there.
func (s *service) browse(t *testing.T, area, key string, own controls, env ...string) {
	t.Helper()
	output, err := installBrowserTools()
	require.NoError(t, err, "%s", output)

	proxy := testkit.Proxy(t, s.HTTPAddr)
	all := controls{
		"freeze": proxy.Freeze,
		"outage": func() {
			proxy.Refuse(true)
			proxy.Cut()
		},
		"recover": func() {
			proxy.Refuse(false)
			proxy.Thaw()
		},
	}
	maps.Copy(all, own)
	mux := http.NewServeMux()
	for name, act := range all {
		mux.HandleFunc("/"+name, func(http.ResponseWriter, *http.Request) { act() })
	}
	control := httptest.NewServer(mux)
	defer control.Close()

	browser := exec.CommandContext(t.Context(), testkit.Need(t, "node"), "testdata/console/"+area+".mjs")
	browser.Env = append(os.Environ(), "CONSOLE=http://"+proxy.Addr, "API="+s.url, "CONTROL="+control.URL, "KEY="+key,
		"CHROMIUM="+testkit.Need(t, "chromium"), "TOOLS="+filepath.Join(testkit.Root(), ".tools", "console"))
	browser.Env = append(browser.Env, env...)
	browser.Stdout, browser.Stderr = t.Output(), t.Output()
	require.NoError(t, browser.Run())
}
