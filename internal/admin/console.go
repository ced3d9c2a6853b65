package admin

import "net/http"

// consoleRoutes adds the console's files to open, and what it asks for to guarded.
func (s *Service) consoleRoutes(_, _ *http.ServeMux) {}
