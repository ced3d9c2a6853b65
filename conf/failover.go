package conf

import (
	"fmt"
	"slices"
	"time"
)

const (
	defaultDownAfter = time.Second
	// defaultBusyDownAfter lets a command of 10 s finish, and has a frozen primary replaced within 15 s.
	defaultBusyDownAfter = 12 * time.Second
	minDownAfter         = 100 * time.Millisecond
	maxDownAfter         = 10 * time.Minute
	maxQuorum            = 1024
	maxSentinels         = 32
	// MaxReplicas is the most that a shard can have.
	MaxReplicas = 32
)

// Failover says who replaces a lost primary, and when.
type Failover struct {
	// Off keeps Keyway from ever changing a server's role.
	Off bool
	// DownAfter is how long a primary may be silent before a proxy takes it for down.
	DownAfter time.Duration
	// BusyDownAfter is the longer time for one whose host is still there, and which may be running
	// a long command. It is zero if the user has set down_after, which then holds for both.
	BusyDownAfter time.Duration
	// Quorum is how many proxies must agree on that, if more than a majority of those running.
	Quorum int
	// Sentinels, if there are any, know the shards' servers by the shards' names, and fail them over.
	Sentinels        []Address
	SentinelPassword string
}

// BySentinels reports whether Redis Sentinels manage the shards.
func (f Failover) BySentinels() bool { return len(f.Sentinels) > 0 }

// ByKeyway reports whether Keyway manages the roles of the shards' servers.
func (f Failover) ByKeyway() bool { return !f.Off && !f.BySentinels() }

func (f *Failover) fields() fields {
	f.DownAfter, f.BusyDownAfter = defaultDownAfter, defaultBusyDownAfter
	return fields{
		"failover":          turnedOff(&f.Off),
		"down_after":        replacing(&f.BusyDownAfter, durationWithin(&f.DownAfter, minDownAfter, maxDownAfter)),
		"quorum":            number(&f.Quorum, 1, maxQuorum),
		"sentinels":         list(&f.Sentinels, shardAddress),
		"sentinel_password": secret(&f.SentinelPassword),
	}
}

// checkServers makes sure that either the config or the Sentinels say where each shard is.
func (p *placedPool) checkServers() error {
	switch f := p.Failover; {
	case len(f.Sentinels) > maxSentinels:
		return p.place.at("sentinels").errorf("at most %d can be listed", maxSentinels)
	case f.BySentinels() && p.Embedded:
		return p.place.at("sentinels").errorf("list the shards too, each with the name by which the Sentinels know its primary")
	case f.BySentinels() && (f.Off || f.Quorum != 0 || f.DownAfter != defaultDownAfter):
		return p.place.at("sentinels").errorf("the Sentinels decide when to fail over; remove failover, down_after and quorum")
	case !f.BySentinels() && f.SentinelPassword != "":
		return p.place.at("sentinel_password").errorf("has no effect without sentinels")
	case p.Embedded:
		return nil
	}
	for i, shard := range p.Shards {
		place, addressed := fmt.Sprintf("shards[%d]", i), shard.Primary != Address{}
		switch {
		case p.Failover.BySentinels() && (addressed || len(shard.Replicas) > 0):
			return p.place.at(place).errorf("the Sentinels say where this shard is; give only its name and weight")
		case !p.Failover.BySentinels() && !addressed:
			return p.place.at(place + ".primary").errorf("missing; give the shard's host:port or socket path")
		case len(shard.Replicas) > MaxReplicas:
			return p.place.at(place+".replicas").errorf("at most %d can be listed", MaxReplicas)
		case p.Failover.ByKeyway() && len(shard.Replicas) > 0 && slices.ContainsFunc(shard.Servers(), func(a Address) bool { return a.Network == Unix }):
			return p.place.at(place).errorf("Redis replicates only over TCP; give each server's host:port, or set failover: off")
		}
	}
	return nil
}

// checkSharedServers keeps two pools from each choosing a primary among the same servers.
func checkSharedServers(pools []placedPool) error {
	type user struct {
		pool      string
		failsOver bool
	}
	users := map[Address]user{}
	for _, p := range pools {
		for i, shard := range p.Shards {
			failsOver := p.Failover.ByKeyway() && len(shard.Replicas) > 0
			for _, address := range shard.Servers() {
				if other, taken := users[address]; taken && (failsOver || other.failsOver) {
					return p.place.at(fmt.Sprintf("shards[%d]", i)).errorf(
						"%s also serves pool %q, and a server that Keyway fails over can serve only one; use sentinels, or set failover: off", address, other.pool)
				}
				users[address] = user{p.Name, failsOver}
			}
		}
	}
	return nil
}
