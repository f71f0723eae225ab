package config

import (
	"bytes"
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/gofrs/flock"

	"github.com/runnel-dev/runnel/internal/config/document"
)

// The functions that edit a file take "" for [DefaultPath]. Those that add to it create it.

// Starter is a commented configuration to begin with.
//
//go:embed starter.yaml
var Starter string

// Init writes [Starter]. It never replaces a file that has anything in it.
func Init(path string) error {
	return edit(path, func(doc *document.Document) ([]byte, error) {
		if len(bytes.TrimSpace(doc.Text)) > 0 {
			return nil, fmt.Errorf("%s: %w", doc.File, fs.ErrExist)
		}
		if doc.JSON {
			return nil, errors.New("the starter configuration is YAML: name a .yaml file")
		}
		return []byte(Starter), nil
	})
}

// AddServer adds an MCP server under a name that is not taken.
func AddServer(path, name string, spec ServerSpec) error {
	return edit(path, func(doc *document.Document) ([]byte, error) {
		if doc.Root().Key("mcp_servers").Key(name).Written() {
			return nil, fmt.Errorf("%s already has an MCP server %q: remove it first", doc.File, name)
		}
		return doc.Insert([]string{"mcp_servers"}, map[string]ServerSpec{name: spec})
	})
}

// RemoveServer removes an MCP server that no agent names.
func RemoveServer(path, name string) error {
	return editExisting(path, func(doc *document.Document) ([]byte, error) {
		if names := doc.Root().Key("mcp_servers").Keys(); !slices.Contains(names, name) {
			return nil, unknown("MCP server", name, names)
		}
		return doc.Delete([]string{"mcp_servers", name})
	})
}

// AddAPIKey appends an API key.
func AddAPIKey(path string, key APIKey) error {
	return edit(path, func(doc *document.Document) ([]byte, error) {
		return doc.Insert([]string{"auth", "api_keys"}, []APIKey{key})
	})
}

// RevokeAPIKey removes an API key. The list stays when it is empty, and keeps authentication on.
func RevokeAPIKey(path, name string) error {
	return editExisting(path, func(doc *document.Document) ([]byte, error) {
		var keys []document.Node
		doc.Root().Key("auth").Key("api_keys").Decode(&keys)
		var names []string
		for i, key := range keys {
			keyName := key.Key("name").Source()
			names = append(names, keyName)
			if keyName == name {
				return doc.DeleteItem([]string{"auth", "api_keys"}, i)
			}
		}
		return nil, unknown("API key", name, names)
	})
}

// editExisting is edit for a removal. It reports a missing file as such, and not as a missing entry.
func editExisting(path string, change func(*document.Document) ([]byte, error)) error {
	if _, err := os.Stat(cmp.Or(path, DefaultPath)); err != nil {
		return err
	}
	return edit(path, change)
}

// edit replaces a file, atomically, with the text that change returns. If that is nil, the file stays as it is.
func edit(path string, change func(*document.Document) ([]byte, error)) error {
	path = cmp.Or(path, DefaultPath)
	target := path
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		target = resolved
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	// The lock keeps concurrent edits from losing one another's changes. It is on the folder, because a lock on the
	// file would be lost when the file is replaced.
	lock := flock.New(filepath.Dir(target), flock.SetFlag(os.O_RDONLY))
	if err := lock.Lock(); err != nil {
		return fmt.Errorf("lock the folder of %s: %w", path, err)
	}
	defer lock.Close()

	before, err := os.ReadFile(target)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	doc, err := document.Parse(before, path)
	if err != nil {
		return err
	}
	after, err := change(doc)
	if err != nil || after == nil {
		return err
	}
	if err := addedProblems(before, after, path); err != nil {
		return fmt.Errorf("%s is unchanged, because it would become invalid:\n%w", path, err)
	}
	if bytes.Contains(before, []byte("\r\n")) {
		after = bytes.ReplaceAll(after, []byte("\n"), []byte("\r\n"))
	}
	return save(target, before, after)
}

// addedProblems returns the problems that an edit would add. It ignores those that the file has already, since this
// edit may be one of several that mend them.
func addedProblems(before, after []byte, path string) error {
	problems := func(text []byte) document.Problems {
		_, err := parse(text, path, Options{Needs: NeedNone})
		found, _ := errors.AsType[document.Problems](err)
		return found
	}
	old := problems(before)
	if len(old) > document.MaxProblems {
		old = nil // the lists are cut short, so they cannot be compared, and every problem counts as new
	}
	// Messages are compared without their list indexes, because removing an item renumbers those after it.
	known := map[string]int{}
	for _, p := range old {
		known[listIndex.ReplaceAllString(p.Message, "")]++
	}
	return slices.DeleteFunc(problems(after), func(p document.Problem) bool {
		message := listIndex.ReplaceAllString(p.Message, "")
		known[message]--
		return known[message] >= 0
	}).Err()
}

var listIndex = regexp.MustCompile(`\[\d+\]`)
