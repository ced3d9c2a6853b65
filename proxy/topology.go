package proxy

import (
	"cmp"
	"errors"
	"time"

	"keyway/conf"
	"keyway/internal/redis/command"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/router"
)

// SetShards serves a pool's shards from other primaries and replicas, at once and
// whether or not the pool is held. On a shard with replicas, the requests that
// have not been sent and the reads go on to the new primary, and a write that has
// been sent fails. To fail none, hold and drain first.
func (s *Server) SetShards(pool string, shards []conf.Shard) error {
	shared, err := s.frontend(pool)
	if err != nil {
		return err
	}
	return shared.change(nil, shards)
}

// SetFence says that the pool is held or placed as a fence number demands, so
// that shards which record that number may be used.
func (s *Server) SetFence(pool string, number uint64) {
	if shared, err := s.frontend(pool); err == nil {
		shared.Fence.Store(number)
	}
}

// SetUntidy names the shards that may hold a move's copies or leftovers, which DBSIZE must leave out.
func (s *Server) SetUntidy(pool string, shards []string) {
	if shared, err := s.frontend(pool); err == nil {
		shared.Untidy.Store(&shards)
	}
}

// change serves a pool by other shards, and by another placement unless that is nil.
func (f *frontendShared) change(placement *router.Placement, shards []conf.Shard) error {
	if f.IsCluster {
		return errors.New("the pool is a Redis Cluster, which places its own shards")
	}
	f.changing.Lock()
	defer f.changing.Unlock()
	next, err := pool.NewTopology(cmp.Or(placement, f.Latest().Placement), shards)
	if err == nil && !f.serveBy(next) {
		return link.ErrStopping
	}
	if err == nil && placement != nil {
		f.awaitSubscriptions()
	}
	return err
}

// maxSubscribeWait bounds how long a move keeps its keys held for subscriptions to reach a new shard.
const maxSubscribeWait = 500 * time.Millisecond

// awaitSubscriptions keeps a new shard's first messages, such as notifications about its keys, from passing unheard.
func (f *frontendShared) awaitSubscriptions() {
	subscribed := make(chan struct{}, len(f.sides))
	f.onEveryLoop(func(side *frontend) { side.hub.AfterSubscribing(func() { subscribed <- struct{}{} }) })
	overdue := time.After(maxSubscribeWait)
	for range f.sides {
		select {
		case <-subscribed:
		case <-overdue:
			return
		}
	}
}

// serveBy reports whether every loop still runs.
func (f *frontendShared) serveBy(next *pool.Topology) bool {
	f.Publish(next)
	return f.onEveryLoop(func(side *frontend) { side.use(next) })
}

// use moves on all that was bound to the pool's shards and to its keys' owners.
func (f *frontend) use(next *pool.Topology) {
	before, replaced := f.pool.Topology, f.pool.Placement != next.Placement
	for _, change := range f.pool.Use(next) {
		f.hub.Follow(change)
	}
	for _, other := range f.worker.frontends { // Another pool may route keys here.
		for _, c := range other.clients {
			if f.IsCluster {
				c.barred = c.head != nil
			}
			if replaced && c.tracker != nil {
				c.tracker.ForgetAll()
			}
		}
	}
	if !replaced {
		return
	}
	moved := func(key []byte) bool {
		was, is := before.Placement.Shard(key), next.Placement.Shard(key)
		return was < 0 || is < 0 || before.Shards[was].Name != next.Shards[is].Name
	}
	if f.IsCluster {
		f.hub.FollowSlots(func(key []byte) bool { return next.Placement.Shard(key) >= 0 && moved(key) })
	}
	for t := range f.worker.tasks {
		for _, key := range t.Cmd.Keys() {
			if t.Blocked != nil && t.Blocked.Retry != nil && moved(key) {
				t.Blocked.Retry()
				break
			}
		}
	}
}

// clusterClient is a client as the redirects of a Redis Cluster see it.
type clusterClient struct{ *client }

// Intercept follows a redirect if what the client has sent on the link would mean the same on another.
func (c clusterClient) Intercept(l *link.Link, u *link.Unit, reply outcome.Reply) bool {
	watched := c.watch != nil && c.task != nil && c.task.Cmd.Spec.Route == command.RouteTransaction
	return !watched && (l.Role == link.Shared || l.Role == link.Tracking) && c.redirects.Intercept(c, l, u, reply)
}

func (c clusterClient) Bar() { c.barred = true }

// RanElsewhere allows for a node that neither the client's tracking nor a hot key's was watching.
func (c clusterClient) RanElsewhere(cmd *call.Call) {
	if c.worker.hot.NoteUntrackedWrite(c.pool, cmd); c.tracker != nil {
		c.tracker.Invalidate(nil)
	}
}
