// Package replicate is a store's place in a tree of primaries and replicas, by Redis's
// protocol. The files named replicas serve the store's own replicas, and those named
// primary follow its primary. A store in the middle of a chain does both.
//
// A primary appends its effects to the history, and a replica the very bytes that it
// has applied, so an offset means the same all through the tree. Both feed their own
// replicas from there.
package replicate

import (
	"crypto/tls"
	"log/slog"
	"sync"
	"time"

	"keyway/backend/internal/clock"
	"keyway/backend/internal/effects"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/persist"
	"keyway/backend/internal/replicate/history"
	"keyway/backend/internal/settings"
	"keyway/internal/eventloop"
	"keyway/internal/redis/resp"
	"keyway/internal/redis/script"
)

// Options is what a [Node] needs of its store.
type Options struct {
	Settings *settings.Settings
	Keyspace *keyspace.Keyspace
	Storage  *persist.Storage
	Loop     *eventloop.Loop
	Clock    *clock.Clock
	Logger   *slog.Logger
	Host     Host
}

// Host is the store's server.
type Host interface {
	// Activity says whether commands are being served.
	Activity() Activity
	// RoleChanged follows a change to [Node.IsReplica] or [Node.IsRecording].
	RoleChanged()
	// Acknowledged follows a replica's report of its offset.
	Acknowledged()
	// PrimaryTLS returns the configuration for a link to a primary, or nil for no TLS.
	PrimaryTLS() *tls.Config
	// NewSession makes a primary's connection one of the store's clients.
	NewSession(conn *eventloop.Conn, db int) Session
}

// Activity is what keeps a store from serving commands, if anything.
type Activity struct{ IsPaused, IsInScript, IsStopping bool }

// Stats counts what has happened since it was last zeroed.
type Stats struct {
	FullSyncs, PartialSyncs, RefusedPartialSyncs, OutputLimitCloses int64
	// InputBytes of snapshots and of the stream have come from a primary, and OutputBytes have gone to replicas.
	InputBytes, OutputBytes int64
}

// Node is one store's replication. It belongs to the store's event loop.
type Node struct {
	Options
	Stats Stats

	history history.History
	// selection is the stream's database as a primary writes it, and streamDB as a
	// replica reads it.
	selection effects.Selection
	streamDB  int
	// startedEmpty is true of a primary whose data all dates from this run.
	startedEmpty bool
	// restarted is true of a primary that has its data from files, until REPLICAOF gives it a role.
	restarted bool

	replicas []*Replica
	primary  *primary // or nil if the store is one
	// wakeUp only brings about a round of the loop, whose end feeds the replicas.
	wakeUp     *eventloop.Timer
	pingedAt   time.Duration
	background sync.WaitGroup
}

// New returns a node that waits for [Node.Start]. It has the configured role at once, lest a
// monitor take a replica that is loading for a second primary.
func New(options Options) *Node {
	n := &Node{Options: options, history: history.New(), wakeUp: options.Clock.NewTimer(func() {})}
	if address := n.Settings.Replication.Primary; address.Host != "" {
		n.primary = n.newPrimary(address)
	}
	return n
}

// Start takes up replication where the store's files have left it.
func (n *Node) Start(origin persist.Origin) {
	n.startedEmpty = !n.IsReplica() && origin.ID == "" && n.Keyspace.Changes() == 0
	n.restarted = !n.IsReplica() && !n.startedEmpty
	if origin.ID != "" && origin.Offset >= 0 {
		n.beginAt(history.Position{ID: origin.ID, Offset: origin.Offset}, origin.StreamDB)
		if !n.IsReplica() { // Its replicas may have had writes that the file lacks.
			n.history.Branch(history.NewID())
		}
	}
	if n.IsReplica() {
		n.primary.retry.Reset(0)
	}
	n.Host.RoleChanged()
}

// Close ends the link to the primary, and waits for the goroutines that served it.
func (n *Node) Close() {
	n.unfollow()
	n.background.Wait()
}

// IsReplica reports whether the store follows a primary.
func (n *Node) IsReplica() bool { return n.primary != nil }

// IsStale reports whether the store is a replica whose link is not up.
func (n *Node) IsStale() bool { return n.IsReplica() && n.primary.state != linkUp }

// IsRecording reports whether the store's own effects must be given to [Node.Append].
func (n *Node) IsRecording() bool { return n.history.IsRecording() && !n.IsReplica() }

// BacklogBytes returns how much of the history is kept.
func (n *Node) BacklogBytes() int64 { return n.history.End.Offset - n.history.Start() }

// Origin returns the place of a snapshot that begins now.
func (n *Node) Origin() persist.Origin {
	if !n.history.IsRecording() {
		return persist.Origin{}
	}
	n.selection = effects.Selection{} // A primary's stream must say its database anew.
	return persist.Origin{ID: n.history.End.ID, Offset: n.history.End.Offset, StreamDB: n.streamDB, StartedEmpty: n.startedEmpty}
}

func (n *Node) beginAt(position history.Position, streamDB int) {
	n.history, n.streamDB = history.At(position), streamDB
}

// Append adds a unit to a primary's stream, and returns the offset after it.
func (n *Node) Append(unit *effects.Unit) (offset int64) {
	unit.Emit(script.ToReplicas, &n.selection, n.history.Append)
	return n.history.End.Offset
}

// AskForOffsets has the replicas acknowledge at once. It reports false if it cannot yet.
func (n *Node) AskForOffsets() bool { return n.tellReplicas("REPLCONF", "GETACK", "*") }

// tellReplicas adds a command to a primary's stream that is no write. It reports false
// if the offset must stand still, as whoever has paused writes relies on.
func (n *Node) tellReplicas(args ...string) bool {
	if activity := n.Host.Activity(); len(n.replicas) == 0 || n.IsReplica() || activity.IsPaused || activity.IsStopping {
		return false
	}
	n.history.Append(resp.AppendCommand(nil, args...))
	return true
}

// Tick must be called each second.
func (n *Node) Tick() {
	const tolerance = time.Second / 2
	if now := n.Clock.Elapsed; now-n.pingedAt+tolerance >= time.Duration(n.Settings.Replication.PingSeconds)*time.Second {
		n.pingedAt = now
		n.tellReplicas("PING")
	}
	for _, replica := range n.replicas {
		replica.tick()
	}
	if n.IsReplica() && n.primary.link != nil {
		n.primary.link.checkTimeout()
	}
}

func (n *Node) timeout() time.Duration {
	return time.Duration(n.Settings.Replication.TimeoutSeconds) * time.Second
}

// dropReplicas makes them ask again, and so learn of another history or ID.
func (n *Node) dropReplicas() {
	for _, replica := range n.replicas {
		replica.conn.Close()
	}
}
