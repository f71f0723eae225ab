package store

import (
	"crypto/sha1"
	"encoding/hex"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Source is the Lua of one package. A script is made of these parts, in this order, and each part can
// use the local names of those before it:
//
//  1. this package's lua/keys.lua, lua/arguments.lua and lua/steps.lua
//  2. Constants
//  3. Libraries
//  4. this package's lua/main.lua, which runs the operations that the files in lua/ops define
//  5. Finish
type Source struct {
	Dir   string // the package's folder in the repository, for error messages
	Files fs.FS  // holds its lua folder

	// Constants become local variables, so that a value which Go needs too is written once.
	// Each is a string, a number, or a map[string]string.
	Constants map[string]any
	// Libraries are the files of functions that several operations use.
	Libraries []string
	// Finish, if set, is a file that runs once in each call, after the operations.
	Finish string
	// Refusals are the errors for the words, other than "ok" and "error", that a reply can start with.
	Refusals map[string]error
}

// Script is a package's Lua, joined into the one text that Redis runs.
type Script struct {
	source   Source
	assemble func() *assembly // does its work once, so that commands which use no store never pay for it
}

// assembly is the text of a script, and where each line of it came from.
type assembly struct {
	lines   []string
	origins []Origin
	// names holds each operation's name as an interface value, which saves an allocation for each use.
	names map[string]any

	forRedis, forMiniredis scriptText
}

// scriptText is what EVAL and EVALSHA take.
type scriptText struct{ text, hash any }

// Origin is a line of a Lua file. The lines that join the files have none, and their File is empty.
type Origin struct {
	File string
	Line int
}

func (o Origin) String() string { return o.File + ":" + strconv.Itoa(o.Line) }

// scripts holds every script of the program.
var scripts []*Script

// NewScript declares a package's script. It is for the initializer of a package-level variable.
func NewScript(source Source) *Script {
	script := &Script{source: source, assemble: sync.OnceValue(source.assemble)}
	scripts = append(scripts, script)
	return script
}

// Scripts returns all that have been declared, for the linter.
func Scripts() []*Script { return scripts }

// Lines returns the script's text and the origin of each line, for the linter.
func (s *Script) Lines() ([]string, []Origin) {
	a := s.assemble()
	return a.lines, a.origins
}

// operationsMarker is the line of lua/main.lua whose place the files of operations take.
const operationsMarker = "  -- The files of lua/ops go here."

var operationDefinition = regexp.MustCompile(`(?m)^function operations\.(\w+)`)

func (source Source) assemble() *assembly {
	own := Source{Dir: "internal/store", Files: luaFiles}
	a := &assembly{names: map[string]any{}}
	a.addGenerated("-- For Redis, the script's flags take the place of this line.")
	for _, name := range []string{"lua/keys.lua", "lua/arguments.lua", "lua/steps.lua"} {
		a.addFile(own, name)
	}
	for _, name := range slices.Sorted(maps.Keys(source.Constants)) {
		a.addLine("local "+name+" = "+luaValue(source.Constants[name]), Origin{source.Dir + " (Constants)", 0})
	}
	for _, name := range source.Libraries {
		a.addFile(source, name)
	}
	for i, line := range own.readLines("lua/main.lua") {
		if line == operationsMarker {
			a.addOperations(source)
		} else {
			a.addLine(line, Origin{own.Dir + "/lua/main.lua", i + 1})
		}
	}
	if source.Finish != "" {
		a.addFile(source, source.Finish)
	}
	a.addGenerated("return add_problems(replies)")
	a.seal()
	return a
}

// addOperations adds each file of operations as a branch of an `if`. Lua creates a function each time
// that it passes the definition, so this way a call pays only for the files that it uses.
func (a *assembly) addOperations(source Source) {
	files, _ := fs.Glob(source.Files, "lua/ops/*.lua") // the pattern is valid
	keyword := "if"
	for _, file := range files {
		var tests []string
		for _, match := range operationDefinition.FindAllStringSubmatch(source.read(file), -1) {
			name := match[1]
			a.names[name] = name
			tests = append(tests, "name == '"+name+"'")
		}
		a.addGenerated(keyword + " " + strings.Join(tests, " or ") + " then")
		a.addFile(source, file)
		keyword = "elseif"
	}
	a.addGenerated("end")
}

func (source Source) read(name string) string {
	text, err := fs.ReadFile(source.Files, name)
	if err != nil {
		panic(err) // the files are embedded, so any test of the package finds a wrong name
	}
	return string(text)
}

func (source Source) readLines(name string) []string {
	return strings.Split(strings.TrimSuffix(source.read(name), "\n"), "\n")
}

func (a *assembly) addFile(source Source, name string) {
	file := path.Join(source.Dir, name)
	for i, line := range source.readLines(name) {
		a.addLine(line, Origin{file, i + 1})
	}
}

func (a *assembly) addGenerated(line string) { a.addLine(line, Origin{}) }

func (a *assembly) addLine(line string, origin Origin) {
	a.lines = append(a.lines, line)
	a.origins = append(a.origins, origin)
}

// seal makes the two texts. They differ only in their first line, so their line numbers agree.
func (a *assembly) seal() {
	body := strings.Join(a.lines[1:], "\n")
	// Runnel stops admitting runs well before Redis is full, and those that it has admitted must finish.
	a.forRedis = newScriptText("#!lua flags=allow-oom\n" + body)
	a.forMiniredis = newScriptText("\n" + body)
}

func newScriptText(text string) scriptText {
	sum := sha1.Sum([]byte(text))
	return scriptText{text: text, hash: hex.EncodeToString(sum[:])}
}

// luaValue writes a constant as Lua. Its strings are plain ASCII, which Go and Lua quote alike.
func luaValue(value any) string {
	switch value := value.(type) {
	case string:
		return strconv.Quote(value)
	case map[string]string:
		var fields []string
		for _, key := range slices.Sorted(maps.Keys(value)) {
			fields = append(fields, fmt.Sprintf("[%q] = %q", key, value[key]))
		}
		return "{" + strings.Join(fields, ", ") + "}"
	default:
		return fmt.Sprint(value)
	}
}

// scriptLine matches a line of the whole script, as Redis and as miniredis name it in an error.
var scriptLine = regexp.MustCompile(`(?:@?user_script|<string>):(\d+)`)

// locate replaces each line of the whole script that a message names with the file and line that it came from.
func (s *Script) locate(message string) string {
	origins := s.assemble().origins
	return scriptLine.ReplaceAllStringFunc(message, func(match string) string {
		line, _ := strconv.Atoi(scriptLine.FindStringSubmatch(match)[1])
		if line < 1 || line > len(origins) || origins[line-1].File == "" {
			return match
		}
		return origins[line-1].String()
	})
}
