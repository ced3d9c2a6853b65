// Package console holds the operator's web page. The files under web are served as they
// are written: plain ES modules, with uPlot 1.6.32 for the charts. They hold no data, which
// the page asks the admin API for.
package console

import (
	"embed"
	"io/fs"
	"net/http"
)

//go:embed web
var files embed.FS

// policy lets the page reach only its own origin, and lets nobody frame it. Without a
// trusted type the browser refuses to parse any string as markup, so a key can only be text.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Routes serves the page at / and its files under /assets/.
func Routes(mux *http.ServeMux) {
	web, _ := fs.Sub(files, "web") // It fails only for a malformed path.
	server := http.FileServerFS(web)
	for _, pattern := range []string{"GET /{$}", "GET /assets/"} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			header := w.Header()
			header.Set("Content-Security-Policy", policy)
			header.Set("X-Content-Type-Options", "nosniff")
			header.Set("Referrer-Policy", "no-referrer")
			header.Set("Cache-Control", "no-cache") // The files must match the proxy after an upgrade.
			server.ServeHTTP(w, r)
		})
	}
}
