package pool

import (
	"maps"
	"time"

	"keyway/conf"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
)

// Shard is one loop's side of a shard.
type Shard struct {
	link.Group
	Pool    *Pool
	Index   int // in the pool
	Address conf.Address
	// Part is the shard's place in the fan-out being planned, if it has one.
	Part int

	runID     string // see [conf.Shard]
	promotion uint64
	replicas  []*replica
	lagWatch  *lagWatch // on the first loop only

	downLog, replicaLog LogLimiter
	// downLogged keeps a shard that flaps from filling the log with its recoveries.
	downLogged bool
}

func newShard(p *Pool, config conf.Shard) *Shard {
	s := &Shard{Pool: p, Address: config.Primary}
	s.Group = link.Group{Name: config.Name, Loop: &p.Loop.links, Owner: linkOwner{s}, Logger: p.Logger, PoolStats: &p.Stats, InCluster: p.IsCluster}
	s.Configure(p.Config)
	return s
}

// Owns tells the shard's keys from strays, such as those that a move has not swept yet.
func (s *Shard) Owns(key []byte) bool {
	return s.Pool.Placement.Shard(key) == s.Index && !fence.IsReserved(key) || s.Pool.HasNoStrays()
}

// follow takes on a shard's addresses.
func (s *Shard) follow(config conf.Shard, fresh []freshness) {
	p, former := s.Pool, s.Address
	if former != config.Primary || s.runID != config.RunID {
		s.ForgetHealth()
	}
	s.Address, s.runID = config.Primary, config.RunID
	// It stays set, since a shard that has lost its last replica may be given the next.
	s.FailsOver = s.FailsOver || len(config.Replicas) > 0 || p.Config.Failover.BySentinels() || p.IsCluster
	s.followReplicas(config.Replicas, fresh)
	// What was written to an earlier primary must have failed before another's set could answer it.
	if former != s.Address || config.Promotion > 0 && config.Promotion != s.promotion {
		s.ChangePrimary(p.IsCluster && p.Topology.Layout.Answers(former.Addr))
	}
	s.promotion = config.Promotion
	s.SetInSync(config.InSync)
}

// PerShard holds a feature's state for each shard of a loop.
type PerShard[T any] map[*Shard]*T

// Of returns a shard's state, which starts as the zero value. That of retired shards is dropped.
func (states PerShard[T]) Of(s *Shard) *T {
	state := states[s]
	if state == nil {
		maps.DeleteFunc(states, func(other *Shard, _ *T) bool { return other.Retired })
		state = new(T)
		states[s] = state
	}
	return state
}

// linkOwner is a shard as its links see it.
type linkOwner struct{ *Shard }

func (s linkOwner) AddressOf(replica *link.Replica) conf.Address {
	if replica != nil {
		return replica.Address
	}
	return s.Address
}

func (s linkOwner) Failed(of *link.Replica, cause error) {
	p := s.Pool
	if of != nil {
		s.replicaFailed(of, cause)
		return
	}
	if s.downLog.Allow(p.Loop) {
		p.Logger.Warn("shard is not answering", "shard", s.Name, "address", s.Address.String(), "error", cause)
		s.downLogged = true
	}
	if p.IsCluster {
		p.RequestRefresh("")
	}
	if p.ejector != nil {
		p.countFailure(s.Shard)
	}
}

func (s linkOwner) Recovered() {
	s.revokeFinal()
	if s.downLogged {
		s.Logger.Info("shard is answering again", "shard", s.Name)
		s.downLogged = false
	}
	if s.Pool.ejector != nil {
		s.Pool.ejector.countSuccess(s.Index)
	}
}

func (s linkOwner) Redirected(address string) { s.Pool.RequestRefresh(address) }

func (s linkOwner) LostWrite(connection string) { s.Pool.lostWrites.add(s.Name, connection) }

func (s linkOwner) Late(replica conf.Address) {
	if late := s.Pool.Process.Late; late != nil {
		late(s.Pool.Name, s.Name, replica)
	}
}

func (s linkOwner) HeldSince(at time.Duration) bool { return at <= s.Pool.lastHeldAt }

func (s linkOwner) StillRoutes(encoded []byte) bool {
	var parser resp.RequestParser
	for len(encoded) > 0 {
		args, size, _ := parser.Parse(encoded, nil)
		encoded = encoded[size:]
		spec, err := command.Resolve(args)
		if err != nil || call.Has(spec, call.CoversKeyspace) {
			return false
		}
		for index := range spec.Keys(args) {
			if s.Pool.Owner(args[index]) != s.Shard || s.Pool.HoldOnKey(args[index]) != nil {
				return false
			}
		}
	}
	return true
}

// ShardOf returns the shard that a link leads to.
func ShardOf(l *link.Link) *Shard { return l.Group().Owner.(linkOwner).Shard }
