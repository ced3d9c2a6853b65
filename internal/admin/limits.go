package admin

import "net/http"

func (s *Service) limitRoutes(*http.ServeMux) {}
