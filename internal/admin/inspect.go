package admin

import (
	"context"
	"net/http"
	"net/url"

	"keyway/internal/control"
	"keyway/internal/survey"
)

const (
	checkPath  = "/api/v1/check"
	exportPath = "/api/v1/export"
	locatePath = "/api/v1/locate"
)

type checkRequest struct {
	Pool string `json:"pool"`
	survey.Options
}

func (s *Service) check(ctx context.Context, request checkRequest) (survey.Report, error) {
	pool, err := s.Control.Pool(request.Pool)
	if err != nil {
		return survey.Report{}, err
	}
	// A report of what was seen is better than a client that gives up.
	ctx, cancel := context.WithTimeout(ctx, requestTimeout*9/10)
	defer cancel()
	return pool.Check(ctx, request.Options)
}

// Check has the proxy examine a pool's shards.
func (c Client) Check(ctx context.Context, pool string, options survey.Options) (survey.Report, error) {
	return post[survey.Report](ctx, c, checkPath, checkRequest{pool, options})
}

type exportRequest struct {
	Pool string             `json:"pool"`
	Form control.ExportForm `json:"as"`
}

func (s *Service) export(ctx context.Context, request exportRequest) (control.Export, error) {
	pool, err := s.Control.Pool(request.Pool)
	if err != nil {
		return control.Export{}, err
	}
	return pool.Export(ctx, request.Form)
}

// Export asks for a pool's placement. It holds no password.
func (c Client) Export(ctx context.Context, pool string, form control.ExportForm) (control.Export, error) {
	return post[control.Export](ctx, c, exportPath, exportRequest{pool, form})
}

// Locate finds a key. pool may be empty if the proxy has only one.
func (c Client) Locate(ctx context.Context, pool, key string) (control.Location, error) {
	return get[control.Location](ctx, c, locatePath, url.Values{"pool": {pool}, "key": {key}})
}

func (s *Service) serveLocation(w http.ResponseWriter, r *http.Request) {
	if !r.URL.Query().Has("key") {
		respond(w, http.StatusBadRequest, failure{"the parameter key is missing"})
	} else if location, err := s.Control.Locate(r.FormValue("pool"), r.FormValue("key")); err != nil {
		respond(w, http.StatusNotFound, failure{err.Error()})
	} else {
		respond(w, http.StatusOK, location)
	}
}
