package proxy

import (
	"keyway/hotkey"
	"keyway/internal/eventloop"
	"keyway/internal/resp"
	"keyway/internal/tracking"
)

const invalidationChannel = "__redis__:invalidate"

// tracker is a client's CLIENT TRACKING. Such a client has a private link to each
// shard, on which the shard tracks it, so every option keeps Redis's meaning.
// When a link is lost, so is what its shard knew, and the client is told to
// forget everything.
type tracker struct {
	client  *client
	options tracking.Options
	// target gets the invalidations. It may belong to another loop.
	target *client
	links  map[*shard]*link
	// relisten reconnects for BCAST, which no read would do.
	relisten *eventloop.Timer
}

func (t *tracker) linkTo(s *shard) *link {
	l := t.links[s]
	if l == nil {
		l = newLink(s, t.client.lane)
		l.listener, l.setup = t, t.options.Command()
		t.links[s] = l
	}
	t.announceCaching(l)
	return l
}

// announceCaching passes CLIENT CACHING on, now that the next command's shard is known.
func (t *tracker) announceCaching(l *link) {
	switch {
	case t.client.modes&modeCaching == 0:
	case t.options.OptIn:
		l.tell("CLIENT", "CACHING", "YES")
	default:
		l.tell("CLIENT", "CACHING", "NO")
	}
}

// follow moves the links to the client's new lane.
func (t *tracker) follow(previous lane) {
	if t.client.lane.protocol == previous.protocol {
		for _, l := range t.links {
			l.moveTo(t.client.lane)
		}
		return
	}
	t.startOver()
}

func (t *tracker) startOver() {
	t.dropLinks()
	t.forgetAll()
}

// forgetAll is for when the shards that tracked the client are no longer the ones that would know.
func (t *tracker) forgetAll() {
	t.invalidate(nil)
	if t.options.Broadcast {
		t.listenEverywhere()
	}
}

func (t *tracker) dropLinks() {
	links := t.links
	t.links = map[*shard]*link{}
	for _, l := range links {
		l.discard()
	}
	t.relisten.Stop()
}

func (t *tracker) intercept(reply []byte) bool {
	if resp.Kind(reply[0]) != resp.KindPush {
		return false
	}
	if message, _ := resp.Decode(reply); elementAt(message, 0).String() == "invalidate" {
		if keys := elementAt(message, 1); keys.Null {
			t.invalidate(nil)
		} else if visible := withoutCopies(keys); visible != nil {
			t.invalidate(visible)
		}
	}
	return true
}

// withoutCopies is needed since BCAST covers every database. It returns nil if no key is left.
func withoutCopies(keys resp.Value) []byte {
	if !hotkey.IsCopy(keys.Raw) {
		return keys.Raw
	}
	var visible []string
	for _, key := range keys.Elements {
		if !hotkey.IsCopy(key.Text) {
			visible = append(visible, key.String())
		}
	}
	if visible == nil {
		return nil
	}
	return resp.AppendCommand(nil, visible...)
}

func (t *tracker) lost(l *link) {
	if l.shard.retired {
		delete(t.links, l.shard)
	}
	if l.wasConnected {
		t.invalidate(nil)
	}
	if t.options.Broadcast && !t.relisten.Armed() {
		t.relisten.Reset(relistenDelay)
	}
}

func (t *tracker) listenEverywhere() {
	for _, s := range t.client.pool.shards {
		if l := t.linkTo(s); l.conn == nil {
			l.ask(t, 0, false, resp.AppendCommand(nil, "PING"))
		}
	}
}

// receive learns that a shard is heard again. What was cached meanwhile may be stale.
func (t *tracker) receive(_ int, reply []byte) {
	if !resp.IsError(reply) {
		t.invalidate(nil)
	}
}

// invalidate tells the target about an encoded array of keys, or about all if keys is nil.
func (t *tracker) invalidate(keys []byte) {
	source, target, home := t.client, t.target, t.client.pool.worker
	if target.pool.worker == home {
		if !target.pushInvalidation(keys) {
			source.reportBrokenRedirect(target)
		}
		return
	}
	if keys != nil {
		keys = append([]byte{}, keys...)
	}
	target.pool.worker.loop.Post(func() {
		if !target.pushInvalidation(keys) {
			home.loop.Post(func() { source.reportBrokenRedirect(target) })
		}
	})
}

func (c *client) pushInvalidation(keys []byte) (present bool) {
	if keys == nil {
		keys = resp.AppendNull(nil, c.lane.protocol)
	}
	switch {
	case c.lane.protocol == resp.RESP3:
		c.push(append(appendStrings(resp.AppendPushHeader(nil, resp.RESP3, 2), "invalidate"), keys...))
	case c.modes&modeSubscribed != 0:
		c.push(append(appendStrings(resp.AppendArrayHeader(nil, 3), "message", invalidationChannel), keys...))
	}
	return !c.gone
}

func (c *client) reportBrokenRedirect(target *client) {
	if c.tracker == nil || c.tracker.target != target {
		return
	}
	c.tracker.options.RedirectBroken = true
	if c.lane.protocol == resp.RESP3 {
		c.push(resp.AppendInt(appendStrings(resp.AppendPushHeader(nil, resp.RESP3, 2), "tracking-redir-broken"), target.id))
	}
}

func (c *client) stopTracking() {
	if t := c.tracker; t != nil {
		c.tracker = nil
		c.pool.trackers--
		c.modes &^= modeCaching
		t.dropLinks()
	}
}
