package router

import (
	"errors"
	"fmt"
	"slices"
)

// AddRoute returns the next placement, in which shard owns the keys that start with prefix,
// except those that a longer route takes. A route for the same prefix is replaced, so its
// keys stay together throughout. No partition changes its owner.
func (p *Placement) AddRoute(prefix, shard string) (*Placement, error) {
	spec, route := p.Spec(), Route{Prefix: prefix, Shard: shard}
	switch index := spec.routeIndex(prefix); {
	case prefix == "":
		return nil, errors.New("a route needs a prefix of at least one byte")
	case !slices.Contains(p.Shards(), shard):
		return nil, spec.unknownShard("shard", shard)
	case index < 0:
		spec.Routes = append(spec.Routes, route)
	default:
		spec.Routes[index] = route
	}
	return p.reroute(spec, prefix)
}

// RemoveRoute returns the next placement, in which the keys of the route for exactly this
// prefix go by the next shorter route, or else by the strategy. No other key moves.
func (p *Placement) RemoveRoute(prefix string) (*Placement, error) {
	spec := p.Spec()
	if index := spec.routeIndex(prefix); index >= 0 {
		spec.Routes = slices.Delete(spec.Routes, index, index+1)
		return p.reroute(spec, prefix)
	}
	if shorter := p.routes.match([]byte(prefix)); shorter != nil {
		return nil, fmt.Errorf("there is no route for %q; such keys go by the route for %q", prefix, shorter.Prefix)
	}
	return nil, fmt.Errorf("there is no route for %q; `keyway route list` shows the routes", prefix)
}

func (s Spec) routeIndex(prefix string) int {
	return slices.IndexFunc(s.Routes, func(route Route) bool { return route.Prefix == prefix })
}

// reroute takes a spec that differs from p's only in the route for prefix. Unlike
// [Placement.Reshard], it keeps the owners under every strategy.
func (p *Placement) reroute(spec Spec, prefix string) (*Placement, error) {
	next, err := p.successor(spec)
	if err != nil {
		return nil, err
	}
	switch was, now := p.Locate([]byte(prefix)), next.Locate([]byte(prefix)); {
	case was.Pool == now.Pool:
		return next, nil
	case was.Pool != "":
		return nil, fmt.Errorf("the route for %q hands these keys to pool %q, and no move takes keys out of a pool; "+
			"to pin them, add the route to that pool", was.Route, was.Pool)
	default:
		return nil, fmt.Errorf("the route for %q would then hand these keys to pool %q, and no move takes keys out of a pool", now.Route, now.Pool)
	}
}
