package replicate

import (
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"keyway/internal/eventloop"
)

// feedBytes bounds what is copied to a replica's connection at a time. The rest waits
// in the history or in the snapshot's file.
const feedBytes = 256 << 10

// Replica is a connection that has spoken as one.
type Replica struct {
	node *Node
	conn *eventloop.Conn
	// lastInput returns when the connection last sent anything.
	lastInput func() time.Duration
	state     replicaState
	// What it has said of itself.
	host              string
	port              int64
	wantsOnlySnapshot bool
	isLegacy          bool // it has sent SYNC, and knows no offsets

	// heldUntil, unless it is 0, is when it may be given a snapshot.
	heldUntil time.Duration

	// preamble goes before all else that is still to be sent.
	preamble  []byte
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
	handshaking replicaState = iota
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
	// buffer serves every read. A fresh one each time would outrun the collector, which then slows the loop.
	buffer [feedBytes]byte
}

func (r *Replica) leaveSpool() {
	if r.spool != nil {
		if r.spool.readers--; r.spool.readers == 0 {
			go r.spool.Close() // Freeing a large file takes long.
		}
		r.spool = nil
	}
}

// NewReplica returns a replica that is not attached yet.
func (n *Node) NewReplica(conn *eventloop.Conn, lastInput func() time.Duration) *Replica {
	r := &Replica{node: n, conn: conn, lastInput: lastInput}
	if address, ok := conn.RemoteAddr().(*net.TCPAddr); ok {
		r.host = address.IP.String()
	}
	return r
}

// IsAttached reports whether the replica is being sent the stream, or waits for it. r may be nil.
func (r *Replica) IsAttached() bool { return r != nil && r.state != handshaking }

func (r *Replica) attach(state replicaState) {
	r.state, r.heardAt = state, r.node.Clock.Elapsed
	r.node.replicas = append(r.node.replicas, r)
}

// OnDrain follows the sending of all of an attached replica's output.
func (r *Replica) OnDrain() { r.node.wakeUp.Reset(0) }

// OnClose follows the end of an attached replica's connection.
func (r *Replica) OnClose() {
	n := r.node
	r.leaveSpool()
	n.replicas = slices.DeleteFunc(n.replicas, func(other *Replica) bool { return other == r })
	n.Logger.Info("a replica has gone", "replica", r.name())
	if len(n.replicasIn(awaitingSnapshot)) == 0 {
		n.Storage.CancelSnapshotForReplicas()
	}
}

func (r *Replica) name() string { return net.JoinHostPort(r.host, fmt.Sprint(r.port)) }

func (n *Node) replicasIn(state replicaState) (found []*Replica) {
	for _, r := range n.replicas {
		if r.state == state && !r.conn.Closed() {
			found = append(found, r)
		}
	}
	return found
}

func (r *Replica) isOnline() bool { return r.state == online && !r.conn.Closed() }

func (r *Replica) unsentBytes() int64 {
	return r.node.history.End.Offset - r.offset
}

// HasSentAll reports whether every replica that is online has been sent the whole stream.
func (n *Node) HasSentAll() bool {
	return n.countOnline(func(r *Replica) bool { return r.unsentBytes() > 0 || r.conn.Unsent() > 0 }) == 0
}

// Feed sends the replicas more, at the end of each round. It also trims the history to
// the backlog, or to what the slowest needs.
func (n *Node) Feed() {
	history := &n.history
	needed := history.End.Offset - n.Settings.Replication.BacklogBytes
	for _, r := range n.replicas {
		if r.state >= awaitingSnapshot && !r.conn.Closed() {
			r.feed()
			r.limitLag()
			needed = min(needed, r.offset)
		}
	}
	history.ForgetBefore(needed)
}

func (r *Replica) feed() {
	conn, history := r.conn, &r.node.history
	if conn.Unsent() > 0 {
		conn.NotifyDrain()
		return
	}
	if len(r.preamble) > 0 {
		conn.Write(r.preamble)
		r.preamble = nil
	}
	if r.state == receivingSnapshot {
		r.feedSnapshot()
	}
	for r.isOnline() && r.unsentBytes() > 0 && conn.Unsent() < feedBytes {
		part := history.From(r.offset)
		conn.Write(part)
		r.offset += int64(len(part))
		r.node.Stats.OutputBytes += int64(len(part))
	}
	switch {
	case r.state == receivingSnapshot, r.isOnline() && r.unsentBytes() > 0:
		conn.NotifyDrain()
	case conn.Unsent() > 0:
		conn.Flush()
	}
}

func (r *Replica) feedSnapshot() {
	n, conn := r.node, r.conn
	buffer := r.spool.buffer[:min(feedBytes, r.spool.sizeBytes-r.spoolSent)]
	read, err := r.spool.ReadAt(buffer, r.spoolSent)
	conn.Write(buffer[:read])
	n.Stats.OutputBytes += int64(read)
	r.spoolSent, r.heardAt = r.spoolSent+int64(read), n.Clock.Elapsed
	switch {
	case err != nil:
		r.drop(err.Error())
	case r.spoolSent < r.spool.sizeBytes:
	case r.wantsOnlySnapshot:
		conn.CloseAfterFlush()
	default:
		r.leaveSpool()
		r.state = online
		n.Logger.Info("a replica has been sent the snapshot", "replica", r.name())
	}
}

// limitLag applies the replicas' output limit, which is never below the backlog.
func (r *Replica) limitLag() {
	n := r.node
	limit := n.Settings.OutputLimits.Replica
	if limit.HardBytes > 0 {
		limit.HardBytes = max(limit.HardBytes, n.Settings.Replication.BacklogBytes)
	}
	if limit.IsPassed(r.unsentBytes(), &r.overSoftLimitAt, n.Clock.Elapsed) {
		n.Stats.OutputLimitCloses++
		r.drop("it is further behind than client-output-buffer-limit allows")
	}
}

func (r *Replica) tick() {
	n, conn := r.node, r.conn
	switch {
	case conn.Closed():
	case r.state < receivingSnapshot:
		r.heardAt = n.Clock.Elapsed
		r.endHold()
		if len(r.preamble) == 0 {
			conn.Write([]byte{'\n'}) // It shows that the primary lives.
			conn.Flush()
		}
	case r.silence() > n.timeout() && (!r.isLegacy || r.state != online):
		r.drop("it has been silent for longer than repl-timeout")
	}
}

func (r *Replica) drop(reason string) {
	r.node.Logger.Warn("closing a replica", "replica", r.name(), "reason", reason)
	r.conn.Close()
}

// silence counts any input as a sign of life: Redis sends bare newlines while it loads.
func (r *Replica) silence() time.Duration {
	return r.node.Clock.Elapsed - max(r.heardAt, r.lastInput())
}

func (r *Replica) lagSeconds() int64 { return int64(r.silence() / time.Second) }

func (n *Node) requiresReplicas() bool {
	return n.Settings.Replication.MinReplicas > 0 && n.Settings.Replication.MaxLagSeconds > 0 && !n.IsReplica()
}

func (n *Node) countOnline(passes func(*Replica) bool) (count int) {
	for _, r := range n.replicas {
		if r.isOnline() && passes(r) {
			count++
		}
	}
	return count
}

// goodReplicas counts those that min-replicas-to-write does.
func (n *Node) goodReplicas() int {
	return n.countOnline(func(r *Replica) bool { return r.lagSeconds() <= n.Settings.Replication.MaxLagSeconds })
}

// LacksReplicas reports whether min-replicas-to-write forbids writes.
func (n *Node) LacksReplicas() bool {
	return n.requiresReplicas() && int64(n.goodReplicas()) < n.Settings.Replication.MinReplicas
}

// CountAttached counts all replicas.
func (n *Node) CountAttached() int { return len(n.replicas) }

// CountAcknowledged counts the replicas that have applied the stream up to an offset.
func (n *Node) CountAcknowledged(offset int64) int {
	return n.countOnline(func(r *Replica) bool { return r.acknowledged >= max(offset, firstOffset) })
}

// CountSynced counts those whose own logs are durable up to an offset.
func (n *Node) CountSynced(offset int64) int {
	return n.countOnline(func(r *Replica) bool { return r.synced >= max(offset, firstOffset) })
}
