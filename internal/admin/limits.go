package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"keyway/conf"
	"keyway/internal/control"
	"keyway/internal/control/state"
	"keyway/internal/shape"
	"keyway/proxy"
)

const (
	limitsPath    = "/api/v1/limits"
	ownLimitsPath = limitsPath + "/local"
	setLimitPath  = limitsPath + "/set"
	liftLimitPath = limitsPath + "/lift"

	maxLimitDuration = 365 * 24 * time.Hour
)

func (s *Service) limitRoutes(mux *http.ServeMux) {
	servePool(s, mux, ownLimitsPath, s.ownLimits)
	serveFleet(s, mux, limitsPath, s.limits)
	handle(mux, setLimitPath, s.setLimit)
	handle(mux, liftLimitPath, s.liftLimit)
}

// Limits lists the rate limits in force on a proxy, with their counts summed over the pool's proxies.
type Limits struct {
	Pool   string  `json:"pool"`
	Limits []Limit `json:"limits"`
	// Silent says why some proxies are left out.
	Silent []string `json:"silent,omitempty"`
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

// SetLimit sets a limit on every proxy of a pool.
func (c Client) SetLimit(ctx context.Context, request SetLimitRequest) (Limits, error) {
	return post[Limits](ctx, c, setLimitPath, request)
}

// LiftLimit undoes SetLimit.
func (c Client) LiftLimit(ctx context.Context, request LiftLimitRequest) (Limits, error) {
	return post[Limits](ctx, c, liftLimitPath, request)
}

func (s *Service) ownLimits(pool *control.Pool) []proxy.LimitUsage { return s.ownStats(pool).Limits }

func named(name string) func(conf.Limit) bool {
	return func(rule conf.Limit) bool { return rule.Name == name }
}

func unended(rules []conf.Limit) []conf.Limit {
	return slices.DeleteFunc(slices.Clone(rules), func(rule conf.Limit) bool { return rule.Ended(time.Now()) })
}

func (s *Service) limits(ctx context.Context, pool *control.Pool) Limits {
	all, imposed := Limits{Pool: pool.Name(), Limits: []Limit{}}, unended(pool.View().Switches.Limits)
	for _, own := range s.ownLimits(pool) {
		all.Limits = append(all.Limits, Limit{proxy.LimitUsage{Rule: own.Rule}, slices.ContainsFunc(imposed, named(own.Rule.Name))})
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

// changeLimits also drops the limits that have ended from the record.
func (s *Service) changeLimits(ctx context.Context, name string, change func(*control.Pool, []conf.Limit) ([]conf.Limit, error)) (Limits, error) {
	pool, err := s.Control.Pool(name)
	if err == nil {
		err = pool.ChangeSwitches(ctx, func(switches *state.Switches) (err error) {
			switches.Limits, err = change(pool, unended(switches.Limits))
			return err
		})
	}
	if err != nil {
		return Limits{}, err
	}
	return s.limits(ctx, pool), nil
}

func (s *Service) setLimit(ctx context.Context, request SetLimitRequest) (Limits, error) {
	rule := request.Rule
	switch {
	case request.ForMillis < 0 || request.ForMillis > maxLimitDuration.Milliseconds():
		return Limits{}, errors.New("a limit's duration must be positive, and at most a year")
	case request.ForMillis > 0:
		rule.Until = time.UnixMilli(time.Now().UnixMilli() + request.ForMillis).UTC()
	case rule.Ended(time.Now()):
		return Limits{}, errors.New("the limit's end has passed")
	}
	return s.changeLimits(ctx, request.Pool, func(pool *control.Pool, rules []conf.Limit) ([]conf.Limit, error) {
		if rule.User != "" && !pool.Config().HasUser(rule.User) {
			return nil, fmt.Errorf("the pool has no user %q", rule.User)
		}
		rules = append(slices.DeleteFunc(rules, named(rule.Name)), rule)
		return rules, shape.Validate(rules)
	})
}

func (s *Service) liftLimit(ctx context.Context, request LiftLimitRequest) (Limits, error) {
	return s.changeLimits(ctx, request.Pool, func(pool *control.Pool, rules []conf.Limit) ([]conf.Limit, error) {
		switch isIt := named(request.Name); {
		case slices.ContainsFunc(rules, isIt):
			return slices.DeleteFunc(rules, isIt), nil
		case slices.ContainsFunc(pool.Config().Traffic.Limits, isIt):
			return nil, fmt.Errorf("limit %q is the config's; remove it there and reload, or override it with `keyway limit set`", request.Name)
		}
		return nil, fmt.Errorf("there is no limit %q", request.Name)
	})
}
