package link

import (
	"cmp"
	"errors"
	"iter"
	"log/slog"
	"slices"
	"time"

	"keyway/conf"
	"keyway/internal/base/descriptors"
	"keyway/internal/redis/resp"
	"keyway/internal/shape"
	"keyway/proxy/internal/stats"
)

// maxIdleLinks bounds the private links that a loop keeps open to a shard for the next client that needs one.
const maxIdleLinks = 64

// Owner is what links need from the pool that their shard belongs to.
type Owner interface {
	PrepareDial(Options) Attempt
	// AddressOf returns a replica's address, or the primary's for nil.
	AddressOf(*Replica) conf.Address
	// HeldSince reports whether the pool has been held at or after a time of the loop.
	HeldSince(time.Duration) bool
	// StillRoutes reports whether encoded commands would go to this shard if they were dispatched now.
	StillRoutes(encoded []byte) bool
	// Failed says that a link to a replica, or to the primary if that is nil, broke while it was needed.
	Failed(*Replica, error)
	// Recovered says that the primary has answered after a failure.
	Recovered()
	// Redirected says that a cluster's node has refused a command, naming another or none.
	Redirected(address string)
	// LostWrite says that the connection of a name was given up with a write that the shard may still apply.
	LostWrite(name string)
	// Late says, again and again, that writes wait for a replica which is in sync.
	Late(conf.Address)
}

// Group is one loop's links to a shard's servers.
type Group struct {
	Name      string
	Loop      *Loop
	Owner     Owner
	Logger    *slog.Logger
	PoolStats *stats.Pool
	// FailsOver means that another server may take the primary's place.
	FailsOver, InCluster bool

	// Down means that the last thing a link to the primary did was fail.
	Down, Retired bool
	Stats         stats.Shard    // the counters only
	Shedder       *shape.Shedder // nil unless the pool sheds

	timeout, busyTimeout, shedTarget, downAfter time.Duration
	firstDatabase                               int
	breaker                                     breaker
	// ejects is auto_eject_hosts, under which some error replies are failures of the server.
	ejects bool
	// downSince is when Down was set, or the primary has changed since.
	downSince time.Duration

	links  map[*Link]struct{}
	shared sharedLinks
	// confirming links are apart because WAIT blocks whatever follows it.
	confirming sharedLinks
	idle       []*Link // private links without a client

	inSync *inSync // nil until the shard has a replica in sync
	// awaitsReplicas means that it has one now.
	awaitsReplicas bool
}

// Replica is one of a shard's replicas.
type Replica struct {
	Address conf.Address
	shared  sharedLinks
}

// sharedLinks are those to one server, by state. Each is made on first use.
type sharedLinks []*Link

func (links *sharedLinks) in(state State, g *Group, r *Replica) *Link {
	index := 2*state.Database + int(state.Protocol-resp.RESP2)
	if index < len(*links) && (*links)[index] != nil {
		return (*links)[index]
	}
	return links.add(index, g, Options{State: state, Role: Shared, Replica: r})
}

func (links *sharedLinks) add(index int, g *Group, options Options) *Link {
	*links = append(*links, make([]*Link, max(index+1-len(*links), 0))...)
	added := g.NewLink(options)
	added.leaving = g.Retired && g.InCluster // A task may still have the shard in hand.
	(*links)[index] = added
	return added
}

// Shared returns the link to the primary that all of the loop's clients in a state use.
func (g *Group) Shared(state State) *Link { return g.shared.in(state, g, nil) }

// Confirming is [Group.Shared] for writes that wait for a replica.
func (g *Group) Confirming(state State) *Link { return g.confirming.in(state, g, nil) }

// SharedOn is [Group.Shared] for a replica.
func (g *Group) SharedOn(r *Replica, state State) *Link { return r.shared.in(state, g, r) }

// NewLink returns a link that lasts until [Link.Discard].
func (g *Group) NewLink(options Options) *Link {
	l := &Link{Options: options, group: g, loop: g.Loop.Loop}
	l.timer = l.loop.NewTimer(l.checkTimeout)
	if g.links == nil {
		g.links = map[*Link]struct{}{}
	}
	g.links[l] = struct{}{}
	return l
}

// Borrow returns a private link, until [Link.Return] or [Link.Discard].
func (g *Group) Borrow(state State) *Link {
	for index, candidate := range slices.Backward(g.idle) {
		if candidate.State == state {
			g.idle = slices.Delete(g.idle, index, index+1)
			if candidate.lent != nil {
				g.Loop.lent.MoveToBack(candidate.lent)
			}
			return candidate
		}
	}
	return g.NewLink(Options{State: state, Use: descriptors.Borrowed})
}

// Return gives back a borrowed link on which nothing is watched.
func (l *Link) Return() {
	l.blockFor, l.Use = 0, descriptors.Borrowed
	if g := l.group; g.Retired || l.conn == nil || l.hungUp || len(g.idle) == maxIdleLinks {
		l.Discard()
	} else {
		g.idle = append(g.idle, l)
		g.Loop.lent.MoveToFront(l.lent)
	}
}

// Discard closes a private link for good.
func (l *Link) Discard() {
	l.discarded = true
	delete(l.group.links, l)
	l.fail(ErrDiscarded)
}

// Discarded reports whether [Link.Discard] has been called.
func (l *Link) Discarded() bool { return l.discarded }

// Group returns the group that the link belongs to.
func (l *Link) Group() *Group { return l.group }

// BlockFor lets the shard be silent for so much longer than the timeout, from now on.
func (l *Link) BlockFor(limit time.Duration) { l.blockFor, l.heardAt = limit, l.loop.Elapsed() }

// HangUp ends a private link's wait as a client would, by ceasing to send. The
// shard then closes the connection, after any reply that it has already written.
func (l *Link) HangUp() {
	l.hungUp = true
	if l.BlockFor(0); l.conn == nil {
		l.fail(ErrDiscarded)
	} else {
		l.conn.CloseWrite()
	}
}

// Database is the number on the shard of a state's database.
func (g *Group) Database(state State) int { return g.firstDatabase + state.Database }

// Configure takes on a pool's settings.
func (g *Group) Configure(config *conf.Pool) {
	g.timeout, g.firstDatabase, g.shedTarget = config.Timeout, config.Database, config.Traffic.Shedding.Target
	g.busyTimeout, g.downAfter = config.BusyTimeout, config.Failover.DownAfter
	g.ejects = config.Eject != nil
	if g.breaker.Breaker = config.Traffic.Breaker; g.breaker.Failures == 0 {
		g.breaker.close()
	}
	g.resetShedder()
	for l := range g.links {
		l.timer.Reset(0) // It may be set by a longer timeout.
	}
}

func (g *Group) resetShedder() {
	if g.Shedder = nil; g.shedTarget > 0 {
		g.Shedder = shape.NewShedder(g.shedTarget)
	}
}

// ForgetHealth is for a primary that is another process than before.
func (g *Group) ForgetHealth() {
	g.breaker.close()
	g.resetShedder()
	g.downSince = g.Loop.Elapsed()
}

func (g *Group) recovered() {
	g.Down = false
	g.breaker.close()
	g.Owner.Recovered()
}

// ChangePrimary has the links connect anew. If the former primary is a cluster's node that
// still answers, they first finish what they have sent it.
func (g *Group) ChangePrimary(formerAnswers bool) {
	for l := range g.links {
		if l.Replica == nil && (!formerAnswers || !l.leave()) {
			l.notBefore = 0
			l.startOver(errPrimaryChanged)
		}
	}
}

// RetireReplica closes the links to a replica. Their reads go on to the primary.
func (g *Group) RetireReplica(r *Replica) {
	for l := range g.links {
		if l.Replica == r {
			delete(g.links, l)
			l.startOver(errors.New("it is no longer a replica of the shard"))
		}
	}
}

// Retire closes the links to a shard that has left its pool.
func (g *Group) Retire() {
	g.Retired = true
	for l := range g.links {
		if !g.InCluster || !l.leave() {
			l.leaving = g.InCluster && l.stateless()
			l.fail(errors.New("it no longer serves this pool"))
		}
	}
	g.SetInSync(nil)
}

// FailWaiting fails every unit that has no reply, so that none goes on over a later connection.
func (g *Group) FailWaiting(cause error) {
	for l := range g.links {
		if l.head != nil {
			l.fail(cause)
		}
	}
}

// RefuseBacklog fails the units that have waited for a connection for so long, and those
// behind them, if the primary has been down for longer than the timeout.
func (g *Group) RefuseBacklog(waited time.Duration, cause error) {
	now := g.Loop.Elapsed()
	if !g.Down || now-g.downSince < cmp.Or(g.timeout, DefaultTimeout) {
		return
	}
	for l := range g.links {
		if l.conn == nil && l.head != nil && l.Replica == nil && now-l.head.Started >= waited {
			l.refuseBacklog(cause)
		}
	}
}

// Busy yields the links with units that will be answered without a key's changing.
func (g *Group) Busy() iter.Seq[*Link] {
	return func(yield func(*Link) bool) {
		for l := range g.links {
			if l.head != nil && l.blockFor == 0 && !l.hungUp && !yield(l) {
				return
			}
		}
	}
}

// Drained reports whether all that was sent by a time of the loop has been answered, but for waits.
func (g *Group) Drained(since time.Duration) bool {
	for l := range g.links {
		if w, found := l.unreplicated.oldest(); found && w.Started <= since {
			return false
		}
		held := l.unconfirmed.units
		if l.head != nil && l.head.Started <= since && l.blockFor == 0 && !l.outdated || len(held) > 0 && held[0].Started <= since {
			return false
		}
	}
	return true
}

// Distant reports whether the primary is too far away for a small window to keep it busy.
func (g *Group) Distant() bool {
	return slices.ContainsFunc(g.shared, func(l *Link) bool { return l != nil && l.Learned.answered && !l.Learned.isNearby() })
}

// LongestWait is that of a client's command. It leaves out those that wait for a connection.
func (g *Group) LongestWait() (longest time.Duration) {
	for _, links := range [...]sharedLinks{g.shared, g.confirming} {
		for _, l := range links {
			if l != nil && l.head != nil && l.conn != nil {
				longest = max(longest, l.loop.Elapsed()-l.head.Started)
			}
		}
	}
	return longest
}

// AddStats adds the group's counters and queues to a total.
func (g *Group) AddStats(total *stats.Shard) {
	total.AddCounters(&g.Stats)
	total.BreakerOpen = total.BreakerOpen || g.breaker.open
	for l := range g.links {
		if l.conn != nil {
			total.Links++
		}
		if l.head == nil {
			continue
		}
		unsent := int64(l.withheldBytes())
		if l.conn != nil {
			unsent += int64(l.conn.Unsent())
		}
		total.Waiting += int64(l.waiting)
		total.WaitingBytes += l.offset - l.head.offset
		total.UnsentBytes += unsent
		for u := l.head; u != nil && unsent > 0; u = u.next {
			if u.offset+int64(u.Size) > l.offset-unsent {
				total.Unsent += int64(u.commands())
			}
		}
	}
}
