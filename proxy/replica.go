package proxy

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"keyway/conf"
	"keyway/internal/eventloop"
	"keyway/internal/resp"
)

const lagWatchInterval = 100 * time.Millisecond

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

// lagWatch finds the freshness of a shard's replicas. It notes the primary's offset
// with the time of asking, and then sees which of those marks each replica has passed.
type lagWatch struct {
	primary *link
	askedAt time.Duration
	// marks belong to the history that replicationID names, oldest first.
	replicationID string
	marks         []offsetMark
}

type offsetMark struct {
	at     time.Duration
	offset int64
}

func (p *pool) watchLag() {
	var timer *eventloop.Timer
	timer = p.worker.loop.NewTimer(func() {
		if p.removed.Load() {
			return
		}
		timer.Reset(lagWatchInterval)
		for _, s := range p.shards {
			if s.lagWatch == nil {
				s.lagWatch = &lagWatch{primary: newLink(s, defaultLane)}
			}
			if watch := s.lagWatch; len(s.replicas) > 0 && watch.primary.head == nil {
				watch.askedAt = p.worker.clock()
				askReplication(watch.primary, watch)
			}
		}
	})
	timer.Reset(0)
}

func askReplication(l *link, to receiver) {
	l.ask(to, 0, false, resp.AppendCommand(nil, "INFO", "replication"))
}

// parseReplication returns an empty id for an error.
func parseReplication(reply []byte) (id string, offset int64) {
	info, _ := resp.Decode(reply)
	fields := resp.InfoFields(info.String())
	offset, _ = strconv.ParseInt(fields["master_repl_offset"], 10, 64)
	return fields["master_replid"], offset
}

func (w *lagWatch) receive(_ int, reply []byte) {
	id, offset := parseReplication(reply)
	if id == "" {
		return
	}
	s := w.primary.shard
	w.marks = slices.DeleteFunc(w.marks, func(m offsetMark) bool {
		return id != w.replicationID || m.at < w.askedAt-s.pool.config.MaxReplicaLag
	})
	w.replicationID, w.marks = id, append(w.marks, offsetMark{w.askedAt, offset})
	for _, r := range s.replicas {
		if r.probe == nil {
			r.probe = r.newLink(s, defaultLane)
			r.probe.listener = r
		}
		if r.probe.head == nil {
			askReplication(r.probe, r)
		}
	}
}

func (r *replica) receive(_ int, reply []byte) {
	id, offset := parseReplication(reply)
	watch, passed := r.probe.shard.lagWatch, time.Duration(0)
	for _, mark := range watch.marks {
		if id == watch.replicationID && mark.offset <= offset {
			passed = mark.at
		}
	}
	r.fresh.Store(int64(passed))
}

func (r *replica) intercept([]byte) bool { return false }

// lost distrusts a replica that may have restarted empty.
func (r *replica) lost(*link) { r.fresh.Store(0) }
