//go:build linux

package wide

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/bench/measure"
	"github.com/runnel-dev/runnel/internal/testkit"
)

// tab is a tab of headless Chromium, driven by testdata/browser.mjs.
type tab struct {
	console string // the console's address, to which a route is appended
	steps   *json.Encoder
	views   *json.Decoder
}

// step is what a tab is to do, in this order. All but URL and Shows are CSS selectors, and any may be empty.
type step struct {
	URL   string `json:"url,omitempty"`
	Save  string `json:"save,omitempty"`  // a button that downloads a file
	Until string `json:"until,omitempty"` // the step ends once this is painted
	Shows string `json:"shows,omitempty"` // and once the view has this text, and no part of it is loading
	Read  string `json:"read,omitempty"`  // elements whose text is read, after the timing has ended
}

// view is the outcome of a step. Times are in ms; all but Wall are CPU time of the page's main thread.
type view struct {
	Wall, Busy, Script, Layout float64
	Saved                      int // bytes
	Texts                      []string
}

// newTab opens a browser. It installs and uses the same npm packages as the console's own test.
func newTab(b *testing.B, r *rig) *tab {
	node := testkit.Need(b, "node")
	chromium := testkit.Need(b, "chromium")
	installer := filepath.Join(testkit.Root(), "scripts", "lint-console.sh")
	output, err := exec.CommandContext(b.Context(), installer, "--install").CombinedOutput()
	require.NoError(b, err, "%s", output)

	// b.Context() would end, and kill the browser, before the cleanup below can close it properly.
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	b.Cleanup(cancel)
	packages := filepath.Join(testkit.Root(), ".tools", "console")
	driver := exec.CommandContext(ctx, node, "testdata/browser.mjs", packages, chromium)
	driver.Stderr = os.Stderr
	in, err := driver.StdinPipe()
	require.NoError(b, err)
	out, err := driver.StdoutPipe()
	require.NoError(b, err)
	require.NoError(b, driver.Start())
	b.Cleanup(func() {
		_ = in.Close() // Wait reports any failure.
		require.NoError(b, driver.Wait())
	})
	return &tab{console: "http://" + r.front.HTTPAddr + "/#/", steps: json.NewEncoder(in), views: json.NewDecoder(out)}
}

func (t *tab) do(b *testing.B, s step) (v view) {
	require.NoError(b, t.steps.Encode(s))
	require.NoError(b, t.views.Decode(&v))
	return v
}

// open goes to a route as a link within the console would, from a page that shows no runs.
func (t *tab) open(b *testing.B, route, until, read string) view {
	t.do(b, step{URL: t.console + "new", Until: "form.start"})
	return t.do(b, step{URL: t.console + route, Until: until, Read: read})
}

// timeViews reports the medians of so many views, after one to warm up.
func timeViews(b *testing.B, count int, next func() view) {
	next()
	views := make([]view, size(count, 1))
	for i := range views {
		views[i] = next()
	}
	reportViews(b, views...)
}

func reportViews(b *testing.B, views ...view) {
	figures := map[string][]float64{}
	for _, v := range views {
		for unit, value := range map[string]float64{
			"p50-ms": v.Wall, "busy-ms": v.Busy, "script-ms": v.Script, "layout-ms": v.Layout,
		} {
			figures[unit] = append(figures[unit], value)
		}
	}
	b.ReportMetric(0, "ns/op")
	for unit, values := range figures {
		if median := measure.Percentile(values, 50); median > 0 {
			b.ReportMetric(median, unit)
		}
	}
}
