package backend

import (
	"fmt"
	"net"
	"os"
	"slices"
	"time"
)

// feedBytes bounds what is copied to a replica's connection at a time. The rest waits
// in the history or in the snapshot's file.
const feedBytes = 256 << 10

// replica is a connection that has spoken as one.
type replica struct {
	client *client
	state  replicaState
	// What it has said of itself.
	host              string
	port              int64
	wantsOnlySnapshot bool
	isLegacy          bool // it has sent SYNC, and knows no offsets

	// greeting goes before all else that is still to be sent.
	greeting  []byte
	spool     *spool
	spoolSent int64
	// offset is how much of the history has been given to the connection.
	offset int64

	acknowledged, synced int64
	heardAt              time.Duration
	overSoftLimitAt      time.Duration // or 0
}

type replicaState uint8

const (
	introducing replicaState = iota
	awaitingTurn
	awaitingSnapshot
	receivingSnapshot
	online
)

// spool is a snapshot in a file without a name. Replicas take it at their own pace,
// so a slow one holds up neither the others nor the next snapshot.
type spool struct {
	*os.File
	sizeBytes int64
	readers   int
}

func (r *replica) leaveSpool() {
	if r.spool != nil {
		if r.spool.readers--; r.spool.readers == 0 {
			go r.spool.Close() // Freeing a large file takes long.
		}
		r.spool = nil
	}
}

// isAttachedReplica reports whether the client is being sent the stream, or waits for it.
func (c *client) isAttachedReplica() bool { return c.replica != nil && c.replica.state != introducing }

func (c *client) asReplica() *replica {
	if c.replica == nil {
		c.replica = &replica{client: c}
		if address, ok := c.conn.RemoteAddr().(*net.TCPAddr); ok {
			c.replica.host = address.IP.String()
		}
	}
	return c.replica
}

func (r *replica) attach(state replicaState) {
	s := r.client.server
	r.state, r.heardAt, r.client.replyMode = state, s.clock.elapsed, replyOff
	s.replication.replicas = append(s.replication.replicas, r)
}

func (r *replica) detach() {
	s := r.client.server
	r.leaveSpool()
	s.replication.replicas = slices.DeleteFunc(s.replication.replicas, func(other *replica) bool { return other == r })
	s.logger.Info("a replica has gone", "replica", r.name())
	if s.snapshots.isTaking(forReplicas) && len(s.replicasIn(awaitingSnapshot)) == 0 {
		s.snapshots.cancel()
	}
}

func (r *replica) name() string { return net.JoinHostPort(r.host, fmt.Sprint(r.port)) }

func (s *Server) replicasIn(state replicaState) (found []*replica) {
	for _, r := range s.replication.replicas {
		if r.state == state && !r.client.conn.Closed() {
			found = append(found, r)
		}
	}
	return found
}

func (r *replica) isOnline() bool { return r.state == online && !r.client.conn.Closed() }

func (r *replica) unsentBytes() int64 {
	return r.client.server.replication.history.End.Offset - r.offset
}

func (r *replica) isBehind() bool {
	return r.isOnline() && (r.unsentBytes() > 0 || r.client.conn.Unsent() > 0)
}

// feedReplicas also trims the history to the backlog, or to what the slowest needs.
func (s *Server) feedReplicas() {
	history := &s.replication.history
	needed := history.End.Offset - s.settings.Replication.BacklogBytes
	for _, r := range s.replication.replicas {
		if r.state >= awaitingSnapshot && !r.client.conn.Closed() {
			r.feed()
			r.limitLag()
			needed = min(needed, r.offset)
		}
	}
	history.ForgetBefore(needed)
}

func (r *replica) feed() {
	conn, history := r.client.conn, &r.client.server.replication.history
	if conn.Unsent() > 0 {
		conn.NotifyDrain()
		return
	}
	if len(r.greeting) > 0 {
		conn.Write(r.greeting)
		r.greeting = nil
	}
	if r.state == receivingSnapshot {
		r.feedSnapshot()
	}
	for r.isOnline() && r.unsentBytes() > 0 && conn.Unsent() < feedBytes {
		part := history.From(r.offset)
		conn.Write(part)
		r.offset += int64(len(part))
	}
	switch {
	case r.state == receivingSnapshot, r.isOnline() && r.unsentBytes() > 0:
		conn.NotifyDrain()
	case conn.Unsent() > 0:
		conn.Flush()
	}
}

func (r *replica) feedSnapshot() {
	s, conn := r.client.server, r.client.conn
	output, size := conn.Output(), int(min(feedBytes, r.spool.sizeBytes-r.spoolSent))
	output = slices.Grow(output, size)
	n, err := r.spool.ReadAt(output[len(output):len(output)+size], r.spoolSent)
	conn.SetOutput(output[:len(output)+n])
	r.spoolSent, r.heardAt = r.spoolSent+int64(n), s.clock.elapsed
	switch {
	case err != nil:
		r.drop(err.Error())
	case r.spoolSent < r.spool.sizeBytes:
	case r.wantsOnlySnapshot:
		conn.CloseAfterFlush()
	default:
		r.leaveSpool()
		r.state = online
		s.logger.Info("a replica has been sent the snapshot", "replica", r.name())
	}
}

// limitLag applies the replicas' output limit, which is never below the backlog.
func (r *replica) limitLag() {
	s := r.client.server
	limit := s.settings.OutputLimits.Replica
	if limit.HardBytes > 0 {
		limit.HardBytes = max(limit.HardBytes, s.settings.Replication.BacklogBytes)
	}
	if isOverLimit(&limit, r.unsentBytes(), &r.overSoftLimitAt, s.clock.elapsed) {
		s.stats.outputLimitCloses++
		r.drop("it is further behind than client-output-buffer-limit allows")
	}
}

func (r *replica) review() {
	s, conn := r.client.server, r.client.conn
	switch {
	case conn.Closed():
	case r.state < receivingSnapshot:
		r.heardAt = s.clock.elapsed
		if len(r.greeting) == 0 {
			conn.Write([]byte{'\n'}) // It shows that the primary lives.
			conn.Flush()
		}
	case r.silence() > s.replicationTimeout() && (!r.isLegacy || r.state != online):
		r.drop("it has been silent for longer than repl-timeout")
	}
}

func (r *replica) drop(reason string) {
	r.client.server.logger.Warn("closing a replica", "replica", r.name(), "reason", reason)
	r.client.conn.Close()
}

// silence counts any input as a sign of life: Redis sends bare newlines while it loads.
func (r *replica) silence() time.Duration {
	return r.client.server.clock.elapsed - max(r.heardAt, r.client.activeAt)
}

func (r *replica) lagSeconds() int64 { return int64(r.silence() / time.Second) }

func (s *Server) requiresReplicas() bool {
	return s.settings.Replication.MinReplicas > 0 && s.settings.Replication.MaxLagSeconds > 0 && !s.isReplica()
}

// countReplicas leaves out those that are not online.
func (s *Server) countReplicas(passes func(*replica) bool) (count int) {
	for _, r := range s.replication.replicas {
		if r.isOnline() && passes(r) {
			count++
		}
	}
	return count
}

// goodReplicas counts those that min-replicas-to-write does.
func (s *Server) goodReplicas() int {
	return s.countReplicas(func(r *replica) bool { return r.lagSeconds() <= s.settings.Replication.MaxLagSeconds })
}
