package admin

import (
	"cmp"
	"context"
	"net/url"
	"slices"

	"keyway/hotkey"
	"keyway/internal/control"
)

const routesPath = "/api/v1/routes"

// RouteList is a pool's routes as they are served, in the order of their prefixes.
type RouteList struct {
	Pool   string        `json:"pool"`
	Epoch  uint64        `json:"epoch"`
	Routes []PrefixRoute `json:"routes"`
	// Shards are those that a route may name.
	Shards []string `json:"shards"`
}

// PrefixRoute sends the keys with a prefix to either a shard or another pool.
type PrefixRoute struct {
	Prefix hotkey.Name `json:"prefix"`
	Shard  string      `json:"shard,omitempty"`
	Pool   string      `json:"pool,omitempty"`
}

// Routes lists a pool's routes. pool may be empty if the proxy has only one.
func (c Client) Routes(ctx context.Context, pool string) (RouteList, error) {
	return get[RouteList](ctx, c, routesPath, url.Values{"pool": {pool}})
}

func listRoutes(pool *control.Pool) RouteList {
	placement := pool.Placement()
	list := RouteList{Pool: pool.Name(), Epoch: placement.Epoch(), Routes: []PrefixRoute{}, Shards: placement.Shards()}
	for _, route := range placement.Spec().Routes {
		list.Routes = append(list.Routes, PrefixRoute{Prefix: hotkey.Name(route.Prefix), Shard: route.Shard, Pool: route.Pool})
	}
	slices.SortFunc(list.Routes, func(a, b PrefixRoute) int { return cmp.Compare(a.Prefix, b.Prefix) })
	return list
}
