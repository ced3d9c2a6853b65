package admin

import (
	"context"
	"net/http"
	"net/url"

	"keyway/internal/control"
	"keyway/internal/control/survey"
)

const locatePath = "/api/v1/locate"

// CheckRequest has a pool's shards examined.
type CheckRequest struct {
	Pool string `json:"pool"`
	survey.Options
}

func (s *Service) check(ctx context.Context, request CheckRequest) (survey.Report, error) {
	pool, err := s.Control.Pool(request.Pool)
	if err != nil {
		return survey.Report{}, err
	}
	// A report of what was seen is better than a client that gives up.
	ctx, cancel := context.WithTimeout(ctx, requestTimeout*9/10)
	defer cancel()
	return pool.Check(ctx, request.Options)
}

// ExportRequest asks for a pool's placement, which comes without passwords.
type ExportRequest struct {
	Pool string             `json:"pool"`
	Form control.ExportForm `json:"as"`
}

func (s *Service) export(ctx context.Context, request ExportRequest) (control.Export, error) {
	pool, err := s.Control.Pool(request.Pool)
	if err != nil {
		return control.Export{}, err
	}
	return pool.Export(ctx, request.Form)
}

// Locate finds a key. pool may be empty if the proxy has only one.
func (c Client) Locate(ctx context.Context, pool, key string) (control.Location, error) {
	return get[control.Location](ctx, c, locatePath, url.Values{"pool": {pool}, "key": {key}})
}

func (s *Service) serveLocation(w http.ResponseWriter, r *http.Request) {
	if !r.URL.Query().Has("key") {
		refuse(w, http.StatusBadRequest, "the parameter key is missing")
	} else if location, err := s.Control.Locate(r.FormValue("pool"), r.FormValue("key")); err != nil {
		refuse(w, http.StatusNotFound, err.Error())
	} else {
		respond(w, http.StatusOK, location)
	}
}
