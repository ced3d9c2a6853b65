package admin

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"keyway/internal/control/survey"
)

const (
	bigKeysPath = "/api/v1/bigkeys"
	longestScan = 7 * 24 * time.Hour
)

// BigKeysRequest starts a scan, which lasts as long as the request.
type BigKeysRequest struct {
	Pool string `json:"pool"`
	// KeysPerSecond is for each shard. Zero is the default.
	KeysPerSecond int `json:"keys_per_second"`
}

// BigKeysProgress says how far the running scan has come, if there is one.
func (c Client) BigKeysProgress(ctx context.Context) (*survey.BigScan, error) {
	return get[*survey.BigScan](ctx, c, bigKeysPath, nil)
}

// bigKeyRoutes allow one scan at a time, so that its rate is a true bound.
func (s *Service) bigKeyRoutes(mux *http.ServeMux) {
	var running atomic.Pointer[survey.BigScan]
	mux.HandleFunc("GET "+bigKeysPath, func(w http.ResponseWriter, _ *http.Request) { respond(w, http.StatusOK, running.Load()) })
	BigKeysRoute.handle(mux, func(ctx context.Context, request BigKeysRequest) (scan survey.BigScan, err error) {
		pool, err := s.Control.Pool(request.Pool)
		switch {
		case err != nil:
			return scan, err
		case request.KeysPerSecond < 0:
			return scan, errors.New("the rate cannot be negative")
		case !running.CompareAndSwap(nil, &survey.BigScan{}):
			return scan, errors.New("this proxy is already scanning for big keys")
		}
		defer running.Store(nil)
		config, record := pool.Served()
		return survey.BigKeys(ctx, config, record.Placement, request.KeysPerSecond, func(progress survey.BigScan) { running.Store(&progress) })
	})
}
