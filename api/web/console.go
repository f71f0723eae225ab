package web

import (
	"embed"
	"io/fs"
	"net/http"
)

//go:embed console/*.html console/*.css console/*.js console/*.svg
var consoleFiles embed.FS

// contentPolicy lets a page load only our own files. With no Trusted Types policy allowed, the
// browser itself refuses every way of turning a string into markup or code.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; " +
	"trusted-types 'none'"

// addConsole serves the console's files. They hold no data, so they need no credential.
func (s *Server) addConsole() error {
	files, err := fs.Glob(consoleFiles, "console/*")
	for i := 0; err == nil && i < len(files); i++ {
		path := "/" + files[i]
		if path == "/console/index.html" {
			path = "/"
		}
		err = s.mux.HandlePath(http.MethodGet, path, func(w http.ResponseWriter, r *http.Request, _ map[string]string) {
			allowWrite(w)
			http.ServeFileFS(w, r, consoleFiles, files[i])
		})
	}
	return err
}
