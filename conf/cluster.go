package conf

import (
	"fmt"

	"keyway/hotkey"
	"keyway/router"
)

const maxSeeds = 64

// IsCluster reports whether the pool is a Redis Cluster, which alone knows its shards.
func (p Pool) IsCluster() bool { return len(p.Cluster) > 0 }

// settleCluster refuses the settings that a cluster decides for itself, and gives
// the others their defaults.
func (p *placedPool) settleCluster() error {
	for _, refused := range []struct {
		reason   string
		settings []string
	}{
		{"the cluster says what its shards are", []string{"shards", "embedded", "shard_persistence", "shard_maxmemory", "shard_maxmemory_policy"}},
		{"the cluster fails over by itself", []string{"failover", "down_after", "quorum", "sentinels", "sentinel_password"}},
		{"Keyway takes no backups of a cluster", []string{"backup"}},
	} {
		for _, name := range refused.settings {
			if p.place.holds(name) {
				return p.place.at(name).errorf("%s; remove this, or cluster", refused.reason)
			}
		}
	}
	if p.HotKeys.ModeIsDefault {
		p.HotKeys.Mode = hotkey.Cache
	}
	switch {
	case len(p.Cluster) == 0 || len(p.Cluster) > maxSeeds:
		return p.place.at("cluster").errorf("list 1 to %d of the cluster's nodes, each as host:port", maxSeeds)
	case p.Routing.Strategy != router.Slot:
		return p.place.at("strategy").errorf("a cluster places keys by slot; remove this")
	case p.Routing.HashTag != "" && p.Routing.HashTag != "{}":
		return p.place.at("hash_tag").errorf(`a cluster's is always "{}"; remove this`)
	case p.HotKeys.Mode == hotkey.Split:
		return p.place.at("hotkey.mode").errorf("a cluster's nodes cannot hold copies of each other's keys; use cache, detect or off")
	}
	for i, seed := range p.Cluster {
		if seed.Network != TCP {
			return p.place.at(fmt.Sprintf("cluster[%d]", i)).errorf("a cluster is reached over TCP; give host:port")
		}
	}
	for i, route := range p.Routing.Routes {
		if route.Shard != "" {
			return p.place.at(fmt.Sprintf("routes[%d].shard", i)).errorf("a cluster places keys by slot; a route can only lead to another pool")
		}
	}
	if p.place.holds("balance") && p.Balance != BalanceOff {
		return p.place.at("balance").errorf("a cluster moves its own keys; remove this, or set it to off")
	}
	p.Balance = BalanceOff
	p.Failover.Off, p.CrossShardWrites = true, p.CrossShardWrites && p.place.holds("cross_shard_writes")
	return p.checkWriteAck()
}

// checkClusterOverrides covers the settings that a variable can change too.
func (p *placedPool) checkClusterOverrides() error {
	switch {
	case !p.IsCluster():
	case p.Database != 0:
		return p.place.at("database").errorf("a cluster has only database 0")
	case p.CrossShardWrites:
		return p.place.at("cross_shard_writes").errorf("is not available for a cluster; give keys that share a write the same hash tag")
	}
	return nil
}
