package admin

import (
	"net/http"

	"keyway/proxy"
)

func (s *Service) mirrorRoutes(*http.ServeMux) {}

func (s series) mirror(*proxy.Server, string) {}
