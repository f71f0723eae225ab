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
//  2. Libraries
//  3. this package's lua/main.lua, which runs the operations that the files in lua/ops define
//  4. Finish
type Source struct {
	Dir   string // the package's folder in the repository, for error messages
	Files fs.FS  // holds its lua folder

	// Constants are the values that Go needs too, so that each is written once. Their names are in capitals.
	// Each is a string, a number, or a map[string]bool. Lua gets the value in place of each use of the name.
	Constants map[string]any
	// Libraries are the files of functions that several operations use. Lua allows them fewer than 200
	// local names in all, and allows each file of operations to use 60 of those.
	Libraries []string
	// Finish are files that run once in each call, after the operations.
	Finish []string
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

// declared has every script of the program.
var declared struct {
	sync.Mutex
	scripts []*Script
}

// NewScript declares a package's script. Call it in the initializer of a package-level variable, so that the
// linter finds the script.
func NewScript(source Source) *Script {
	script := &Script{source: source, assemble: sync.OnceValue(source.assemble)}
	declared.Lock()
	defer declared.Unlock()
	declared.scripts = append(declared.scripts, script)
	return script
}

// Scripts returns all that have been declared, for the linter.
func Scripts() []*Script {
	declared.Lock()
	defer declared.Unlock()
	return slices.Clone(declared.scripts)
}

// Lines returns the script's text as it is written and the origin of each line, for the linter.
func (s *Script) Lines() ([]string, []Origin) {
	a := s.assemble()
	return a.lines, a.origins
}

// Constants returns the names that the lines use for values from Go, for the linter.
func (s *Script) Constants() []string { return slices.Sorted(maps.Keys(s.source.Constants)) }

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
	for _, name := range source.Finish {
		a.addFile(source, name)
	}
	a.addGenerated("return add_problems(replies)")
	a.seal(source.Constants)
	return a
}

// addOperations adds each file of operations as a branch of an `if`. Lua creates a function each time
// that it passes the definition, so this way a call pays only for the files that it uses. The function around
// each file keeps its local names from counting against the limit of the whole script.
func (a *assembly) addOperations(source Source) {
	files, _ := fs.Glob(source.Files, "lua/ops/*.lua") // the pattern is valid
	keyword := "if"
	for _, file := range files {
		var tests []string
		for _, match := range operationDefinition.FindAllStringSubmatch(source.read(file), -1) {
			name := match[1]
			a.names[name] = name
			tests = append(tests, "operation_name == '"+name+"'")
		}
		a.addGenerated(keyword + " " + strings.Join(tests, " or ") + " then (function()")
		a.addFile(source, file)
		a.addGenerated("end)()")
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

var constantName = regexp.MustCompile(`\b[A-Z][A-Z_]+\b`)

// seal makes the two texts. They differ only in their first line, so their line numbers agree.
func (a *assembly) seal(constants map[string]any) {
	body := constantName.ReplaceAllStringFunc(strings.Join(a.lines[1:], "\n"), func(name string) string {
		if value, ok := constants[name]; ok {
			return luaValue(value)
		}
		return name
	})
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
	case map[string]bool:
		var fields []string
		for _, key := range slices.Sorted(maps.Keys(value)) {
			fields = append(fields, fmt.Sprintf("[%q] = %t", key, value[key]))
		}
		return "{" + strings.Join(fields, ", ") + "}"
	default:
		return fmt.Sprint(value)
	}
}

// scriptLine matches a line of the whole script in an error. Redis writes "user_script:12", and miniredis ":12".
var scriptLine = regexp.MustCompile(`(^| )(?:@?user_script)?:(\d+)\b`)

// locate replaces each line of the whole script that a message names with the file and line that it came from.
func (s *Script) locate(message string) string {
	origins := s.assemble().origins
	return scriptLine.ReplaceAllStringFunc(message, func(match string) string {
		parts := scriptLine.FindStringSubmatch(match)
		space := parts[1]
		line, _ := strconv.Atoi(parts[2])
		if line < 1 || line > len(origins) || origins[line-1].File == "" {
			return match
		}
		return space + origins[line-1].String()
	})
}
