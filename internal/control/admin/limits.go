package admin

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"keyway/conf"
	"keyway/internal/control"
	"keyway/proxy"
)

const (
	limitsPath    = "/api/v1/limits"
	ownLimitsPath = limitsPath + "/local"
)

func (s *Service) limitRoutes(mux *http.ServeMux) {
	servePool(s, mux, ownLimitsPath, s.ownLimits)
	serveFleet(s, mux, limitsPath, s.limits)
	SetLimitRoute.handle(mux, func(ctx context.Context, r SetLimitRequest) (Limits, error) {
		return changeThenShow(ctx, s, r.Pool, s.limits, func(pool *control.Pool) error { return pool.Switches.SetLimit(ctx, r.Rule, r.ForMillis) })
	})
	LiftLimitRoute.handle(mux, func(ctx context.Context, r LiftLimitRequest) (Limits, error) {
		return changeThenShow(ctx, s, r.Pool, s.limits, func(pool *control.Pool) error { return pool.Switches.LiftLimit(ctx, r.Name) })
	})
}

// Limits lists the rate limits in force on a proxy, with their counts summed over the pool's proxies.
type Limits struct {
	Pool   string  `json:"pool"`
	Limits []Limit `json:"limits"`
	// Silent says why some proxies are left out.
	Silent []string `json:"silent,omitempty"`
	// Unstored names the limits that were set or lifted on this proxy only, and wait for etcd.
	Unstored []string `json:"unstored,omitempty"`
}

// Limit is one of them.
type Limit struct {
	proxy.LimitUsage
	// RunTime says that it was set at run time, and not by the config.
	RunTime bool `json:"run_time"`
}

// SetLimitRequest sets a limit at run time, in place of any with its name.
type SetLimitRequest struct {
	Pool string     `json:"pool"`
	Rule conf.Limit `json:"rule"`
	// ForMillis, if set, ends it that long from now by the proxy's clock.
	ForMillis int64 `json:"for_ms,omitempty"`
}

// LiftLimitRequest names a limit that was set at run time.
type LiftLimitRequest struct {
	Pool string `json:"pool"`
	Name string `json:"name"`
}

// Limits lists a pool's rate limits. pool may be empty if the proxy has only one.
func (c Client) Limits(ctx context.Context, pool string) (Limits, error) {
	return get[Limits](ctx, c, limitsPath, url.Values{"pool": {pool}})
}

func (s *Service) ownLimits(pool *control.Pool) []proxy.LimitUsage { return s.ownStats(pool).Limits }

func (s *Service) limits(ctx context.Context, pool *control.Pool) Limits {
	all := Limits{Pool: pool.Name(), Limits: []Limit{}, Unstored: pool.Switches.UnstoredLimits()}
	for _, own := range s.ownLimits(pool) {
		all.Limits = append(all.Limits, Limit{proxy.LimitUsage{Rule: own.Rule}, pool.Switches.HasRunTimeLimit(own.Rule.Name)})
	}
	for _, a := range askFleet(ctx, s, pool, ownLimitsPath, s.ownLimits) {
		if a.err != nil {
			all.Silent = append(all.Silent, fmt.Sprintf("proxy %s: %v", a.ID, a.err))
		}
		for _, usage := range a.reply {
			if index := slices.IndexFunc(all.Limits, func(l Limit) bool { return l.Rule.Name == usage.Rule.Name }); index >= 0 {
				all.Limits[index].Delayed += usage.Delayed
				all.Limits[index].Rejected += usage.Rejected
			}
		}
	}
	return all
}
