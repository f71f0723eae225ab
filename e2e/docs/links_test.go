package docs_test

import (
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
	"github.com/yuin/goldmark/ast"

	"github.com/runnel-dev/runnel/internal/testkit"
)

func TestLinksResolve(t *testing.T) {
	t.Parallel()
	if broken := brokenLinks(t, os.DirFS(testkit.Root())); broken != nil {
		t.Errorf("these links lead nowhere:\n%s", strings.Join(broken, "\n"))
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	t.Parallel()
	require.Equal(t,
		[]string{"README.md: gone.md", "README.md: docs/a.md#gone", "README.md: gone.png", "docs/a.md: #use-2"},
		brokenLinks(t, fstest.MapFS{
			"README.md": {Data: []byte("[a](docs/a.md#auth-tls-and-on_ask) [b](gone.md) [c](docs/a.md#gone) " +
				"`[d](code.md)` [e](https://example.com/x)\n\n" +
				`<img src="gone.png">`)},
			"docs/a.md": {
				Data: []byte("# `auth`, TLS and on_ask\n## Use\n## Use\n" +
					"[a](#use-1) [b](#use-2) [c](../README.md) [d](../docs/)"),
			},
		}))
}

var (
	htmlLink    = regexp.MustCompile(`\b(?:src|srcset|href)="([^"]+)"`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN_ -]`)
)

// brokenLinks lists the relative links, in all Markdown files, whose file or heading does not exist.
func brokenLinks(t *testing.T, tree fs.FS) (broken []string) {
	require.NoError(t, fs.WalkDir(tree, ".", func(page string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() &&
			slices.Contains([]string{".git", ".tools", "node_modules", "dist", "target"}, entry.Name()) {
			return fs.SkipDir
		}
		if err != nil || path.Ext(page) != ".md" {
			return err
		}
		links, _ := outline(t, tree, page)
		for _, link := range links {
			if !resolves(t, tree, page, link) {
				broken = append(broken, page+": "+link)
			}
		}
		return nil
	}))
	return broken
}

func resolves(t *testing.T, tree fs.FS, page, link string) bool {
	target, err := url.Parse(link)
	if err != nil || target.IsAbs() {
		return err == nil
	}
	if target.Path != "" {
		page = path.Join(path.Dir(page), target.Path)
	}
	if _, err := fs.Stat(tree, page); err != nil {
		return false
	}
	if target.Fragment == "" || path.Ext(page) != ".md" {
		return true
	}
	_, anchors := outline(t, tree, page)
	return anchors[target.Fragment]
}

// outline returns a page's links, and its headings' anchors as GitHub makes them.
func outline(t *testing.T, tree fs.FS, page string) (links []string, anchors map[string]bool) {
	source, err := fs.ReadFile(tree, page)
	require.NoError(t, err)
	anchors = map[string]bool{}
	inHTML := func(html []byte) {
		for _, match := range htmlLink.FindAllSubmatch(html, -1) {
			links = append(links, string(match[1]))
		}
	}
	walk(parse(source), func(node ast.Node) {
		switch node := node.(type) {
		case *ast.Link:
			links = append(links, string(node.Destination))
		case *ast.Image:
			links = append(links, string(node.Destination))
		case *ast.HTMLBlock:
			inHTML(node.Lines().Value(source))
		case *ast.RawHTML:
			inHTML(node.Segments.Value(source))
		case *ast.Heading:
			var title []byte
			walk(node, func(part ast.Node) {
				if text, ok := part.(*ast.Text); ok {
					title = append(title, text.Value(source)...)
				}
			})
			name := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(string(title)), ""), " ", "-")
			anchor := name
			for n := 1; anchors[anchor]; n++ {
				anchor = fmt.Sprint(name, "-", n)
			}
			anchors[anchor] = true
		}
	})
	return links, anchors
}
