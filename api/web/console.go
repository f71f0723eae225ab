package web

import (
	"embed"
	"io/fs"
	"net/http"

	"github.com/runnel-dev/runnel/api/httpcall"
)

//go:embed console/*.html console/*.css console/*.js console/*.svg
var consoleFiles embed.FS

// contentPolicy lets a page load only our own files. With no Trusted Types policy allowed, the
// browser itself refuses every way of turning a string into markup or code. Attached images need a key, so
// the console fetches them itself and shows them as blobs.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; " +
	"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'; trusted-types 'none'"

// addConsole serves the console's files. They contain no data, so they need no credential.
func (s *Server) addConsole() error {
	files, err := fs.Glob(consoleFiles, "console/*")
	if err != nil {
		return err
	}
	for _, file := range files {
		path := "/" + file
		if file == "console/index.html" {
			path = "/"
		}
		serve := func(w http.ResponseWriter, r *http.Request, _ map[string]string) {
			httpcall.AllowWrite(w)
			http.ServeFileFS(w, r, consoleFiles, file)
		}
		if err := s.mux.HandlePath(http.MethodGet, path, serve); err != nil {
			return err
		}
	}
	return nil
}
