package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"keyway/hotkey"
	"keyway/internal/control/survey"
)

const (
	bigKeysPath = "/api/v1/bigkeys"
	longestScan = 7 * 24 * time.Hour
	// A measurement is small and short, since the console repeats it.
	maxMeasuredKeys = 256
	measureTimeout  = 2 * time.Second
)

// BigKeysRequest starts a scan, which lasts as long as the request.
type BigKeysRequest struct {
	Pool string `json:"pool"`
	// KeysPerSecond is for each shard. Zero is the default.
	KeysPerSecond int `json:"keys_per_second"`
}

// MeasureRequest asks which of some keys are big at present.
type MeasureRequest struct {
	Pool string      `json:"pool"`
	Keys []hotkey.ID `json:"keys"`
}

func (s *Service) measure(ctx context.Context, request MeasureRequest) (survey.Measurement, error) {
	pool, err := s.Control.Pool(request.Pool)
	if err != nil {
		return survey.Measurement{}, err
	}
	if len(request.Keys) > maxMeasuredKeys {
		return survey.Measurement{}, fmt.Errorf("at most %d keys can be measured at once", maxMeasuredKeys)
	}
	ctx, cancel := context.WithTimeout(ctx, measureTimeout)
	defer cancel()
	config, record := pool.Served()
	return survey.Measure(ctx, config, record.Placement, request.Keys), nil
}

// BigKeysProgress says how far the running scan has come, if there is one.
func (c Client) BigKeysProgress(ctx context.Context) (*survey.BigScan, error) {
	return get[*survey.BigScan](ctx, c, bigKeysPath, nil)
}

// bigKeyRoutes allow one scan at a time, so that its rate is a true bound.
func (s *Service) bigKeyRoutes(mux *http.ServeMux) {
	MeasureRoute.handle(mux, s.measure)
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
