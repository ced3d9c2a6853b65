package proxy

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"keyway/conf"
)

var errReplicaRetired = errors.New("it is no longer a replica of the shard")

// freshness is a time on the workers' clock such that a replica has every write
// that its primary had applied by then, or zero. All loops share it.
type freshness struct{ atomic.Int64 }

// replica is one loop's links to one of a shard's replicas.
type replica struct {
	address conf.Address
	fresh   *freshness
	shared  sharedLinks
	probe   *link // the lag watch's
	downLog logLimiter
}

// newLink returns a link to the replica, or to the primary if r is nil.
func (r *replica) newLink(s *shard, in lane) *link {
	l := newLink(s, in)
	l.replica, l.unfenced = r, r != nil
	return l
}

// followReplicas keeps the links of those that stay.
func (s *shard) followReplicas(addresses []conf.Address, fresh []freshness) {
	previous := s.replicas
	s.replicas = nil
	for i, address := range addresses {
		r := &replica{address: address}
		if kept := slices.IndexFunc(previous, func(r *replica) bool { return r.address == address }); kept >= 0 {
			r = previous[kept]
		}
		r.fresh, s.replicas = &fresh[i], append(s.replicas, r)
	}
	for l := range s.links {
		if l.replica != nil && !slices.Contains(s.replicas, l.replica) {
			delete(s.links, l)
			l.startOver(errReplicaRetired)
		}
	}
}

// replicaFor returns the replica that answers a client's reads, or nil for the primary.
// A client stays with one server while it can, so that it sees time pass one way.
func (s *shard) replicaFor(c *client) *replica {
	config, count := &s.pool.config, len(s.replicas)
	first := int(c.id / int64(len(s.pool.worker.server.workers))) // Neighbours go to different loops.
	if config.ReadFrom == conf.ReadPrimary || config.ReadFrom == conf.ReadAny && first%(count+1) == count {
		return nil
	}
	needed := max(c.wroteBy, s.pool.worker.clock()-config.MaxReplicaLag)
	for i := range count {
		if r := s.replicas[(first+i)%count]; time.Duration(r.fresh.Load()) > needed {
			return r
		}
	}
	return nil
}

func (r *replica) failed(s *shard, cause error) {
	r.fresh.Store(0)
	if r.downLog.allow(s.pool.worker.loop) {
		s.pool.logger.Warn("replica is not answering", "shard", s.name, "address", r.address.String(), "error", cause)
	}
}

// replicaServes gives up the connection to a replica that has no data to answer from.
func (l *link) replicaServes(reply []byte) bool {
	if bytes.HasPrefix(reply, []byte("-LOADING ")) || bytes.HasPrefix(reply, []byte("-MASTERDOWN ")) {
		l.breakDown(fmt.Errorf("it answered %.100q", bytes.TrimSpace(reply[1:])))
		return false
	}
	return true
}
