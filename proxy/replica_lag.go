package proxy

import (
	"slices"
	"strconv"
	"time"

	"keyway/internal/eventloop"
	"keyway/internal/resp"
)

const lagWatchInterval = 100 * time.Millisecond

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
