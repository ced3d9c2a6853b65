package pool

import (
	"iter"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"keyway/conf"
	"keyway/internal/eventloop"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
)

const lagWatchInterval = 100 * time.Millisecond

// freshness is a time on the process's clock such that a replica has every write
// that its primary had applied by then, or zero. All loops share it.
type freshness struct{ atomic.Int64 }

// final is the freshness of a replica whose primary is lost and will not be replaced: no server has anything newer to offer.
const final = Forever

// replica is one loop's side of one of a shard's replicas.
type replica struct {
	link.Replica
	fresh *freshness
	probe *link.Link // the lag watch's
}

// followReplicas keeps the links of those that stay.
func (s *Shard) followReplicas(addresses []conf.Address, fresh []freshness) {
	previous := s.replicas
	s.replicas = nil
	for i, address := range addresses {
		r := &replica{Replica: link.Replica{Address: address}}
		if kept := slices.IndexFunc(previous, func(r *replica) bool { return r.Address == address }); kept >= 0 {
			r = previous[kept]
		}
		r.fresh, s.replicas = &fresh[i], append(s.replicas, r)
	}
	for _, r := range previous {
		if !slices.Contains(s.replicas, r) {
			s.RetireReplica(&r.Replica)
		}
	}
}

// Replicas yields the shard's replicas.
func (s *Shard) Replicas() iter.Seq[*link.Replica] {
	return func(yield func(*link.Replica) bool) {
		for _, r := range s.replicas {
			if !yield(&r.Replica) {
				return
			}
		}
	}
}

// ReplicaFor returns the replica that answers the reads of a client whose writes were all applied by a
// time, or nil for the primary. A client stays with one server while it can, so that it sees time pass one way.
func (s *Shard) ReplicaFor(client int64, wroteBy time.Duration) *link.Replica {
	config, count := s.Pool.Config, len(s.replicas)
	first := int(client / int64(len(s.Pool.Sides))) // Neighbours go to different loops.
	if config.ReadFrom == conf.ReadPrimary {
		return nil
	}
	needed := max(wroteBy, s.Pool.Loop.Clock()-config.MaxReplicaLag)
	if config.ReadFrom == conf.ReadAny && first%(count+1) == count {
		needed = max(needed, final-1) // The client is the primary's while there is one.
	}
	for i := range count {
		if r := s.replicas[(first+i)%count]; time.Duration(r.fresh.Load()) > needed {
			return &r.Replica
		}
	}
	return nil
}

func (s *Shard) replicaFailed(failed *link.Replica, cause error) {
	for _, r := range s.replicas {
		if &r.Replica == failed {
			r.Lost()
		}
	}
	if s.replicaLog.Allow(s.Pool.Loop) {
		s.Logger.Warn("replica is not answering", "shard", s.Name, "address", failed.Address.String(), "error", cause)
	}
}

// hasLostPrimary reports whether the primary is failing, and nobody is going to promote another.
func (s *Shard) hasLostPrimary() bool { return s.Down && s.Pool.Config.Failover.Off && !s.InCluster }

// revokeFinal is for a primary that answers again, and may take writes which the replicas lack.
func (s *Shard) revokeFinal() {
	for _, r := range s.replicas {
		r.fresh.CompareAndSwap(int64(final), 0)
	}
}

func (r *replica) Intercept([]byte) bool { return false }

// Lost distrusts a replica that may have restarted empty.
func (r *replica) Lost() { r.fresh.Store(0) }

// lagWatch finds the freshness of a shard's replicas. It notes the primary's offset
// with the time of asking, and then sees which of those marks each replica has passed.
type lagWatch struct {
	primary *link.Link
	// marks belong to the history that replicationID names, oldest first.
	replicationID string
	marks         []offsetMark
}

type offsetMark struct {
	at     time.Duration
	offset int64
}

func (p *Pool) watchLag() {
	var timer *eventloop.Timer
	timer = p.Loop.NewTimer(func() {
		if p.Removed.Load() {
			return
		}
		timer.Reset(lagWatchInterval)
		for _, s := range p.Shards {
			if s.lagWatch == nil {
				s.lagWatch = &lagWatch{primary: s.NewLink(link.Options{State: link.Default})}
			}
			if askedAt := p.Loop.Clock(); len(s.replicas) > 0 {
				askOffset(s.lagWatch.primary, func(id string, offset int64) { s.markOffset(id, offsetMark{askedAt, offset}) })
			}
			if s.hasLostPrimary() {
				s.measureReplicas()
			}
		}
	})
	timer.Reset(0)
}

// askOffset does nothing while the last question is open. The id is empty after an error.
func askOffset(l *link.Link, receive func(id string, offset int64)) {
	if l.Waiting() > 0 {
		return
	}
	l.Ask(func(reply outcome.Reply) {
		fields := resp.InfoFields(reply.Decode().String())
		offset, _ := strconv.ParseInt(fields["master_repl_offset"], 10, 64)
		receive(fields["master_replid"], offset)
	}, "INFO", "replication")
}

func (s *Shard) markOffset(id string, latest offsetMark) {
	if id == "" {
		return
	}
	w := s.lagWatch
	w.marks = slices.DeleteFunc(w.marks, func(m offsetMark) bool {
		return id != w.replicationID || m.at < latest.at-s.Pool.Config.MaxReplicaLag
	})
	w.replicationID, w.marks = id, append(w.marks, latest)
	s.measureReplicas()
}

func (s *Shard) measureReplicas() {
	w := s.lagWatch
	for _, r := range s.replicas {
		if r.probe == nil {
			r.probe = s.NewLink(link.Options{State: link.Default, Replica: &r.Replica, Listener: r})
		}
		askOffset(r.probe, func(id string, offset int64) {
			var passed time.Duration
			for _, mark := range w.marks {
				if id == w.replicationID && mark.offset <= offset {
					passed = mark.at
				}
			}
			if passed > 0 && s.hasLostPrimary() { // The marks no longer age, so it was within the lag to the end.
				passed = final
			}
			r.fresh.Store(int64(passed))
		})
	}
}
