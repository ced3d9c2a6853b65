package hot

import (
	"slices"
	"sync/atomic"
	"time"

	"keyway/internal/redis/resp"
	"keyway/proxy/internal/gate"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
)

// maxTouches bounds how many of an interval's reads an original is told of. That many keep it ahead of colder keys under LFU.
const maxTouches = 100

// listener is the first loop's link for the originals in one database of a shard. Through CLIENT TRACKING
// it hears of the writes that no proxy announces, such as those of a client that goes to the shard directly.
type listener struct {
	*link.Link
	loop     *Loop
	shard    *pool.Shard
	database int

	// heardAt is when the last command that has been answered was sent. The shard had not fenced this proxy by
	// then, and has reported every change until then. All loops read it.
	heardAt atomic.Int64
	pinging bool
	// untouching is one more than the number of the last connection that was sent CLIENT NO-TOUCH.
	untouching int
}

func (l *Loop) listenerOf(s *pool.Shard, database int) *listener {
	links := l.links.Of(s)
	if links.listeners == nil {
		links.listeners = map[int]*listener{}
	}
	o := links.listeners[database]
	if o == nil {
		o = &listener{loop: l, shard: s, database: database}
		o.Link = s.NewLink(link.Options{State: link.State{Protocol: resp.RESP3, Database: database}, Listener: o, Setup: l.manager.tracking})
		links.listeners[database] = o
	}
	if o.untouching <= o.Connection() { // A fill is no use of the key. Servers before Redis 7.2 refuse this, and count it as one.
		o.untouching = o.Connection() + 1
		o.Tell("CLIENT", "NO-TOUCH", "ON")
	}
	return o
}

func (o *listener) noteHeard(sentAt time.Duration) { o.heardAt.Store(int64(sentAt)) }

func (o *listener) isHeard(now time.Duration) bool {
	return now < time.Duration(o.heardAt.Load())+gate.ShareLease
}

// visitOriginals renews the leases of the relieved keys, and passes on the reads that their originals have
// been spared, so that they show no idle time and are not evicted as cold.
func (l *Loop) visitOriginals(keys []*Key) {
	for _, key := range keys {
		reads := key.reads.Swap(0)
		if reads == 0 && key.current.Load() == nil {
			continue
		}
		o := l.listenerOf(l.sides[key.pool].Owner([]byte(key.Name)), key.Database)
		if reads > 0 && o.Silence() < interval {
			o.Tell(append([]string{"TOUCH"}, slices.Repeat([]string{string(key.Name)}, int(min(reads, maxTouches)))...)...)
		}
		o.ping()
	}
}

func (o *listener) ping() {
	if o.pinging {
		return
	}
	o.pinging = true
	sentAt := o.loop.Process.Clock()
	o.Ask(func(reply outcome.Reply) {
		if o.pinging = false; reply.Failure == nil {
			o.noteHeard(sentAt)
		}
	}, "PING")
}

func (o *listener) Intercept(reply []byte) bool {
	if resp.Kind(reply[0]) != resp.KindPush {
		return false
	}
	message, _ := resp.Decode(reply)
	names, set := message.At(1), o.loop.set
	if names.Null { // The shard was flushed.
		o.Lost()
	}
	for i := 0; set != nil && i < len(names.Elements); i++ {
		for view := set.byName[names.Elements[i].String()]; view != nil; view = view.namesake {
			o.invalidate(view.Key)
		}
	}
	return true
}

func (o *listener) Lost() {
	if set := o.loop.set; set != nil {
		for _, view := range set.views {
			o.invalidate(view.Key)
		}
	}
}

func (o *listener) invalidate(key *Key) {
	s := o.shard
	if key.pool != s.Pool.Index || key.Database != o.database || !s.Owns([]byte(key.Name)) {
		return
	}
	key.current.Store(nil)
	// A message ahead of a fill's first reply is about a write that the fill sees.
	if key.filling != nil && key.filling.armed {
		key.filling.spoiled = true
	}
}
