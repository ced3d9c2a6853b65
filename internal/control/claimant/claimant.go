package claimant

import (
	"context"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"keyway/conf"
	"keyway/internal/base/parallel"
	"keyway/internal/control/state"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/proxy"
)

const (
	retryDelay = 200 * time.Millisecond
	// rejoinPatience is how long an evicted proxy waits for etcd before it serves as a guest.
	rejoinPatience = 10 * time.Second
	// reconnectPatience is how long it then waits for the shards before it serves without some.
	reconnectPatience = 2 * time.Second
	// maxGone names are remembered of claimants that have left or been recovered. The shards turn older ones away.
	maxGone = 1024
)

// Pool is what a claimant needs of the pool that it is part of.
type Pool struct {
	State  *state.Pool
	Logger *slog.Logger
	// Self has the first name and the address, and NextName returns a name that has never been used.
	Self     state.Claimant
	NextName func() string
	// Fleet starts the ids of the proxies that share this one's state.
	Fleet string
	// Served returns the settings, with the shards that are being served.
	Served func() conf.Pool
	// SharedWith names another of this proxy's pools that serves the same keys, or is "".
	SharedWith func() string
	// Use lends a connection to a server, in database 0 and under the proxy's own name.
	Use func(context.Context, conf.Address, func(*resp.Client) error) error
	// Dial opens a connection that another claimant's [Claimant.Accept] is given.
	Dial func(context.Context, state.Claimant) (net.Conn, error)
	// ObeyHold returns once the proxy obeys any hold that was stored before the call.
	ObeyHold func(context.Context) error
}

// Claimant is a proxy's place in one pool's claims. It is safe for concurrent use.
type Claimant struct {
	pool       Pool
	roster     *state.Roster // Nil without etcd.
	membership proxy.Membership
	// The goroutines that are woken: the one that decides, and those that work in etcd and on the shards.
	reviews, rosterWork, recoveries, looks chan struct{}

	mutex sync.Mutex
	*term // Nil before Attach.
	// reviewed is closed after the next review.
	reviewed chan struct{}
	// folder is what the data folder must remember.
	folder state.Claims
	// dead have yet to be recovered in full, and gone need nothing more.
	dead, gone []string
	// sharers are the dead that may still be serving copies of hot keys.
	sharers  []string
	progress progress
	shards   surroundings
	upgrade  upgrade
}

// term is what lasts as long as one name.
type term struct {
	self state.Claimant
	// ctx ends with the term, which evict brings about.
	ctx     context.Context
	evict   context.CancelFunc
	running sync.WaitGroup

	// kept means that the data folder has the name, and refused that etcd has not taken it.
	kept, enrolled, refused, joined bool
	// era is the roster's when the name was enrolled.
	era string
	// patient means that it will not be a guest yet.
	patient  bool
	contacts map[string]*contact
	plan     plan
	ready    bool
	// firstPassed is when a recovery first covered all the dead.
	firstPassed time.Time
	// apart are the claimants that may be serving unheard.
	apart    []string
	obstacle error
}

// New returns a claimant that does nothing yet.
func New(pool Pool) *Claimant {
	c := &Claimant{pool: pool, roster: pool.State.Roster(), reviewed: make(chan struct{})}
	for _, wake := range []*chan struct{}{&c.reviews, &c.rosterWork, &c.recoveries, &c.looks} {
		*wake = make(chan struct{}, 1)
	}
	var err error
	if c.folder, err = pool.State.ReadClaims(); err != nil {
		pool.Logger.Warn("only the shards can say what earlier runs of this proxy have left", "error", err)
	}
	c.dead, c.shards = slices.Clone(c.folder.Own), surroundings{sights: map[conf.Address]sight{}, unnamed: map[conf.Address]bool{}}
	return c
}

// FirstName is the one to give the proxy.
func (c *Claimant) FirstName() string { return c.pool.Self.Name }

// Attach gives the claimant its proxy, and returns the work that it does until ctx ends.
func (c *Claimant) Attach(ctx context.Context, membership proxy.Membership) (run func()) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.membership = membership
	c.beginTerm(ctx, c.pool.Self.Name)
	c.awaitPredecessor()
	return func() {
		for c.serveTerm(); ctx.Err() == nil; c.serveTerm() {
			c.rejoin(ctx)
		}
		c.leave()
	}
}

func (c *Claimant) beginTerm(ctx context.Context, name string) {
	c.term = &term{self: c.pool.Self, contacts: map[string]*contact{}}
	c.self.Name, c.folder.Own, c.progress = name, append(c.folder.Own, name), progress{}
	c.ctx, c.evict = context.WithCancel(ctx)
}

// serveTerm returns once nothing is done under the term's name any more.
func (c *Claimant) serveTerm() {
	t := c.term // Only this goroutine replaces it.
	for _, work := range []func(*term){c.keepRoster, c.keepRecovering, c.keepLooking, c.greetPredecessor} {
		t.running.Go(func() { work(t) })
	}
	defer t.running.Wait()
	for t.ctx.Err() == nil {
		_, changed := c.pool.State.View()
		var again <-chan time.Time
		if c.review() {
			again = time.After(idlePollInterval)
		}
		select {
		case <-t.ctx.Done():
		case <-c.membership.Evicted():
			t.evict()
		case <-c.membership.Peers().Changed():
		case <-c.reviews:
		case <-changed:
		case <-again:
		}
	}
}

func (c *Claimant) rejoin(ctx context.Context) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	former, name := c.self.Name, c.pool.NextName()
	c.pool.Logger.Warn("the other proxies have taken this one for dead; joining them again", "was", former, "as", name)
	c.membership.Close(name)
	c.beginTerm(ctx, name)
	c.bury(former)
	c.progress.owed = true // An earlier recovery may have left shards unsettled.
	// What has cut it off from the others has made etcd look away too, and a guest's MSET is not atomic.
	t := c.term
	t.patient = true
	t.running.Go(func() {
		if parallel.Sleep(t.ctx, rejoinPatience) {
			c.change(func() { t.patient = false })
		}
	})
}

func wake(goroutine chan<- struct{}) {
	select {
	case goroutine <- struct{}{}:
	default:
	}
}

// pause waits until a goroutine is woken, or for a delay unless that is 0. It reports whether the term goes on.
func (t *term) pause(woken <-chan struct{}, delay time.Duration) bool {
	var due <-chan time.Time
	if delay > 0 {
		due = time.After(delay)
	}
	select {
	case <-t.ctx.Done():
	case <-woken:
	case <-due:
	}
	return t.ctx.Err() == nil
}

// change edits what is known, and has that reviewed.
func (c *Claimant) change(edit func()) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	edit()
	wake(c.reviews)
}

// review decides by all that is known. It reports whether it must be repeated soon without any news.
func (c *Claimant) review() (again bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	defer func() {
		close(c.reviewed)
		c.reviewed = make(chan struct{})
	}()
	peers, serving := c.membership.Peers().Peers()
	if !serving {
		return false
	}
	view, _ := c.pool.State.View() // Under the lock, it lists every earlier claimant if this one is enrolled.
	if view.Claimants != nil {
		c.folder.Listed = view.Claimants
	}
	own, listed := find(view.Claimants, c.self.Name)
	if own.Evicted {
		c.evict()
		return false
	}
	s := standing{
		alone: c.roster == nil, enrolled: c.enrolled, joined: c.joined, struckOff: c.enrolled && !listed,
		away:    (view.Outage != nil || c.refused) && (c.enrolled || !c.patient),
		holding: view.Job != nil && view.Job.Phase == state.Holding,
	}
	c.plan = decide(s, c.others(view, peers))
	for _, name := range c.plan.fates[left] {
		c.forget(name)
	}
	for _, name := range c.plan.fates[dead] {
		c.bury(name)
	}
	c.dial(c.plan.dial)
	c.ready = c.kept && s.isKnown() && len(c.plan.awaited) == 0
	c.apart = slices.DeleteFunc(union(c.apart, c.plan.apart), func(name string) bool {
		_, listed := find(c.folder.Listed, name)
		return peers[name].Synced || slices.Contains(c.gone, name) || !listed && !slices.Contains(c.dead, name)
	})
	c.admit(view)
	wake(c.rosterWork)
	wake(c.recoveries)
	if len(c.plan.fates[suspected]) > 0 {
		wake(c.looks)
	}
	return !c.announce(view)
}

// others gathers what is known of the claimants that may be alive.
func (c *Claimant) others(view state.View, peers map[string]proxy.Peer) (others []other) {
	listed, ownRank := c.folder.Listed, len(c.folder.Listed)
	for rank, each := range listed {
		if each.Name == c.self.Name {
			ownRank = rank
		} else if c.contacts[each.Name] == nil && !c.isOut(each.Name) {
			c.contacts[each.Name] = &contact{Claimant: each}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.contacts)) {
		known := c.contacts[name]
		o := other{Claimant: known.Claimant, local: known.local, unreached: known.failures > 0 || known.Admin == "" && !known.local, absent: known.absent}
		o.Peer, o.met = peers[name]
		o.former = fence.ProxyOfClaimant(name) == c.proxyID()
		if rank := slices.IndexFunc(listed, func(each state.Claimant) bool { return each.Name == name }); rank >= 0 {
			o.listed, o.earlier, o.Evicted = true, rank < ownRank, listed[rank].Evicted
		} else if !o.met && !o.local {
			c.dropContact(name)
			continue
		}
		if member, leased := memberOf(view, name); leased {
			o.leased, o.asks, o.waives = true, slices.Contains(member.Unreached, c.self.Name), slices.Contains(member.Waived, c.self.Name)
		}
		others = append(others, o)
	}
	return others
}

// admit lets the proxy serve once it may, and tells it whether it can make claims.
func (c *Claimant) admit(view state.View) {
	if !c.joined && (!c.ready || !c.plan.defers && !c.isRecovered()) {
		return
	}
	obstacle := c.findObstacle(view)
	if c.joined && textOf(obstacle) == textOf(c.obstacle) {
		return
	}
	if served := c.pool.Served(); served.CrossShardWrites && len(served.Shards) > 1 {
		if obstacle != nil {
			c.pool.Logger.Warn("there are no transactions across shards for now", "because", obstacle)
		} else if c.joined {
			c.pool.Logger.Info("there are transactions across shards again")
		}
	}
	c.joined, c.obstacle = true, obstacle
	c.membership.Open(obstacle)
	wake(c.reviews)
}

// isRecovered reports whether the recovery has come far enough for the proxy to serve. One that joins again tries for a
// little longer, since the connections that its fence has closed make the shards look away for a moment.
func (c *Claimant) isRecovered() bool {
	if !c.progress.passed {
		return false
	}
	if c.firstPassed.IsZero() {
		c.firstPassed = time.Now()
	}
	return c.progress.complete || c.self.Name == c.FirstName() || time.Since(c.firstPassed) > reconnectPatience
}

// idlePollInterval passes between looks at whether the last transactions have ended.
const idlePollInterval = 10 * time.Millisecond

// announce waives nobody before the transactions that began without an obstacle are over, and reports whether they are.
func (c *Claimant) announce(view state.View) (complete bool) {
	var waived []string
	for _, name := range c.apart {
		if member, _ := memberOf(view, name); c.joined && slices.Contains(member.Unreached, c.self.Name) {
			waived = append(waived, name)
		}
	}
	complete = true
	c.pool.State.Announce(func(self *state.Member) {
		self.Unreached = c.plan.unreached
		if complete = len(waived) == 0 || slices.Equal(waived, self.Waived) || c.membership.Idle(); complete {
			self.Waived = waived
		}
	})
	return complete
}

func (c *Claimant) proxyID() string { return fence.ProxyOfClaimant(c.pool.Self.Name) }

// isOut reports whether a name may never be a peer's again.
func (c *Claimant) isOut(name string) bool {
	return slices.Contains(c.dead, name) || slices.Contains(c.gone, name)
}

// bury takes a claimant for dead. It is still waited for, until it has been fenced.
func (c *Claimant) bury(name string) {
	if c.isOut(name) || name == c.self.Name {
		return
	}
	c.pool.Logger.Info("fencing a proxy that is taken for dead", "claimant", name)
	c.dead = append(c.dead, name)
	known := c.contacts[name]
	c.progress.owed = c.progress.owed || known != nil && known.attached
	c.dropContact(name)
	if known != nil && (!known.attached || c.membership.HasShares(name)) {
		c.sharers = append(c.sharers, name)
	}
	c.progress.restart()
}

// forget is for a claimant that has left nothing to do.
func (c *Claimant) forget(name string) {
	c.dropContact(name)
	c.dead, c.sharers, c.folder.Own = without(c.dead, name), without(c.sharers, name), without(c.folder.Own, name)
	c.gone = append(c.gone[max(len(c.gone)+1-maxGone, 0):], name)
}

func find(claimants []state.Claimant, name string) (state.Claimant, bool) {
	if index := slices.IndexFunc(claimants, func(each state.Claimant) bool { return each.Name == name }); index >= 0 {
		return claimants[index], true
	}
	return state.Claimant{}, false
}

// memberOf finds the proxy of a claimant, if that has its lease.
func memberOf(view state.View, name string) (state.Member, bool) {
	id := fence.ProxyOfClaimant(name)
	if index := slices.IndexFunc(view.Members, func(member state.Member) bool { return member.ID == id }); index >= 0 {
		return view.Members[index], true
	}
	return state.Member{}, false
}

func without(names []string, unwanted ...string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(unwanted, name) })
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
