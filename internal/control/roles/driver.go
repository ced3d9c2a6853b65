// Package roles changes which of a shard's servers is the primary. It does the I/O for
// the rules in package failover:
//
//	monitor     probes one primary and votes on it; then fails it over, or keeps its replicas following
//	change      one attempt at new roles, under a term that shuts out earlier attempts
//	in sync     replicas join the set that writes wait for, and leave it when they are late
//	diverged    a server with writes that the primary lacks has them saved before it follows
//	Switchover  a planned change, for a caller that holds the shard's commands
//	Promote     the operator's choice, whatever the rules say
package roles

import (
	"log/slog"
	"sync"
	"time"

	"keyway/conf"
	"keyway/internal/control/failover"
	"keyway/internal/control/rescue"
	"keyway/internal/control/state"
	"keyway/internal/redis/resp"
)

// Pool is what this package needs of the control plane.
type Pool struct {
	Settings func() conf.Pool
	State    *state.Pool
	Logger   *slog.Logger
	// ProxyID names this proxy, and starts with Fleet as do those of its peers.
	ProxyID, Fleet string
	// Shared means that it may have peers.
	Shared bool
	// Rescued takes the writes that a server would lose by following its primary.
	Rescued rescue.Folder
	// RefuseIfBehind fails if a server knows more of the pool than the record does.
	RefuseIfBehind func(state.Record, *resp.Client) error
	// CountPromotion is called for each new primary that this proxy has stored.
	CountPromotion func(state.EventKind)
}

// Driver acts on the servers of one pool. It is safe for concurrent use.
type Driver struct {
	pool    Pool
	rescues rescues
	late    chan state.Server

	mutex    sync.Mutex
	lastSeen map[string]position // by shard
}

// position is how far a primary was when this proxy last found it healthy.
type position struct {
	at      time.Time
	history string
	offset  int64
}

// New returns a driver that does nothing unasked until [Driver.Monitor].
func New(pool Pool) *Driver {
	return &Driver{pool: pool, late: make(chan state.Server, maxLateReports), lastSeen: map[string]position{}}
}

func (d *Driver) view() state.View {
	view, _ := d.pool.State.View()
	return view
}

func (d *Driver) notePosition(shard string, report failover.Report) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.lastSeen[shard] = position{time.Now(), report.History, report.Offset}
}

func (d *Driver) lastPosition(shard string) position {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return d.lastSeen[shard]
}
