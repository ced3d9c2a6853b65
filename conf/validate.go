package conf

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"keyway/router"
)

// validate makes the checks that involve more than one setting.
func (l *loader) validate() error {
	if len(l.pools) > maxPools {
		return l.pools[maxPools].place.errorf("there are %d pools; the most is %d", len(l.pools), maxPools)
	}
	if err := l.checkEtcd(); err != nil {
		return err
	}
	placements := make(map[string]*router.Placement, len(l.pools))
	for i := range l.pools {
		pool := &l.pools[i]
		if placements[pool.Name] != nil {
			return pool.place.at("name").errorf("%q is used twice; each pool needs its own name", pool.Name)
		}
		placement, err := pool.placement()
		if err != nil {
			return err
		}
		placements[pool.Name] = placement
		if err := l.checkListen(pool, l.pools[:i]); err != nil {
			return err
		}
		if err := cmp.Or(pool.checkShardAddresses(), pool.checkClusterOverrides()); err != nil {
			return err
		}
	}
	for _, check := range []func(*placedPool, map[string]*router.Placement) error{checkRouteTargets, checkRouteCycles} {
		for i := range l.pools {
			if err := check(&l.pools[i], placements); err != nil {
				return err
			}
		}
	}
	for i := range l.pools {
		if err := cmp.Or(l.checkSecurity(&l.pools[i]), l.checkTraffic(&l.pools[i]), l.checkMirror(&l.pools[i])); err != nil {
			return err
		}
	}
	findNeighbours(l.pools)
	return checkSharedServers(l.pools)
}

// placement lets the router judge the routing settings, and adds the place to its error.
func (p *placedPool) placement() (*router.Placement, error) {
	spec := p.Routing
	if p.IsCluster() { // Its shards are not known yet, and no setting may name one.
		spec.Shards = []router.Shard{{Name: "cluster"}}
	}
	placement, err := router.New(spec)
	if wrong, ok := errors.AsType[*router.SpecError](err); ok {
		name := wrong.Setting
		if p.Twemproxy {
			name = strings.NewReplacer("shards", "servers", ".name", "").Replace(name)
		}
		return nil, p.place.at(name).errorf("%s", wrong.Problem)
	}
	return placement, err
}

func (l *loader) checkListen(pool *placedPool, earlier []placedPool) error {
	for _, other := range earlier {
		if pool.Listen.collides(other.Listen) {
			return pool.listenPlace.errorf("%s is taken by pool %q; each pool needs its own address", pool.Listen, other.Name)
		}
	}
	if l.Admin != "" && pool.Listen.collides(Address{Network: TCP, Addr: l.Admin}) {
		return pool.listenPlace.errorf("%s is also the admin address; change this one, or that one with --admin", pool.Listen)
	}
	return nil
}

// checkShardAddresses keeps one server from playing two parts. twemproxy allows that.
func (p *placedPool) checkShardAddresses() error {
	if p.Embedded || p.Twemproxy || p.Failover.BySentinels() {
		return nil
	}
	users := map[string]string{p.Listen.Addr: "the pool's own listen address"}
	for i, shard := range p.Shards {
		for j, address := range shard.Servers() {
			if user, taken := users[address.Addr]; taken {
				name := fmt.Sprintf("shards[%d].primary", i)
				if j > 0 {
					name = fmt.Sprintf("shards[%d].replicas[%d]", i, j-1)
				}
				return p.place.at(name).errorf("%s is already %s; each needs a server of its own", address, user)
			}
			users[address.Addr] = fmt.Sprintf("an address of shard %q", shard.Name)
		}
	}
	return nil
}

func (p *placedPool) routePlace(index int) setting {
	return p.place.at(fmt.Sprintf("routes[%d].pool", index))
}

func checkRouteTargets(pool *placedPool, placements map[string]*router.Placement) error {
	for i, route := range pool.Routing.Routes {
		if route.Pool != "" && placements[route.Pool] == nil {
			return pool.routePlace(i).errorf("there is no pool %q; the pools are %q", route.Pool, slices.Sorted(maps.Keys(placements)))
		}
	}
	return nil
}

// checkRouteCycles follows each prefix as if it were a key. That finds every cycle: a
// key that circles takes the same routes as the longest prefix it meets on the way.
// Pools may still route to each other under unrelated prefixes.
func checkRouteCycles(pool *placedPool, placements map[string]*router.Placement) error {
	for i, route := range pool.Routing.Routes {
		path := []string{pool.Name}
		for next := route.Pool; next != "" && len(path) <= len(placements); next = placements[next].Locate([]byte(route.Prefix)).Pool {
			if path = append(path, next); next == pool.Name {
				return pool.routePlace(i).errorf("keys that start with %q would circle through %s; a route must end at a shard",
					route.Prefix, strings.Join(path, " -> "))
			}
		}
	}
	return nil
}
