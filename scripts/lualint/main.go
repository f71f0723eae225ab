// Command lualint runs luacheck on Runnel's Redis scripts.
//
// A Lua file uses the local names of the files before it, so it can be checked only as part of its
// whole script. This command checks each script, and reports the warnings by file and line.
package main

import (
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"

	_ "github.com/runnel-dev/runnel/internal/app" // it links every package that declares a script
	"github.com/runnel-dev/runnel/internal/store"
)

// warningLine is a line of luacheck's plain format.
var warningLine = regexp.MustCompile(`(?m)^stdin:(\d+):\d+: (.*)$`)

type warning struct {
	origin store.Origin
	text   string
}

func main() {
	// Some files are part of every script, and not every script uses all that those define. So a warning
	// of an unused name counts only if it comes up in every script that has its file.
	scriptsWithFile := map[string]int{}
	scriptsWithWarning := map[warning]int{}
	for _, script := range store.Scripts() {
		lines, origins := script.Lines()
		files := map[string]bool{}
		for _, origin := range origins {
			files[origin.File] = true
		}
		for file := range files {
			scriptsWithFile[file]++
		}
		warnings, err := check(lines, origins, script.Constants())
		if err != nil {
			log.Fatal(err)
		}
		for w := range warnings {
			scriptsWithWarning[w]++
		}
	}

	failed := false
	for _, w := range slices.SortedFunc(maps.Keys(scriptsWithWarning), compare) {
		if scriptsWithWarning[w] == scriptsWithFile[w.origin.File] || !strings.HasPrefix(w.text, "unused ") {
			fmt.Printf("%v: %s\n", w.origin, w.text)
			failed = true
		}
	}
	if failed {
		os.Exit(1)
	}
}

func compare(a, b warning) int {
	if a.origin.File == b.origin.File {
		return a.origin.Line - b.origin.Line
	}
	return strings.Compare(a.origin.File, b.origin.File)
}

// check returns luacheck's warnings about one script. The lines that join its files may have any length.
func check(lines []string, origins []store.Origin, constants []string) (map[warning]bool, error) {
	luacheck := exec.Command("luacheck", "-", "--no-config", "--formatter", "plain", "--std", "lua51",
		"--max-line-length", "120", "--read-globals", "redis", "cjson", "KEYS", "ARGV")
	luacheck.Args = append(luacheck.Args, constants...)
	luacheck.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	output, err := luacheck.CombinedOutput()
	matches := warningLine.FindAllStringSubmatch(string(output), -1)
	if err != nil && len(matches) == 0 {
		return nil, errors.Join(fmt.Errorf("luacheck: %w", err), errors.New(string(output)))
	}
	warnings := map[warning]bool{}
	for _, match := range matches {
		line, _ := strconv.Atoi(match[1]) // the pattern has only digits
		origin, text := origins[min(line, len(origins))-1], match[2]
		if origin.File != "" || !strings.HasPrefix(text, "line is too long") {
			warnings[warning{origin, text}] = true
		}
	}
	return warnings, nil
}
