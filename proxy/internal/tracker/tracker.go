// Package tracker is CLIENT TRACKING over many shards. A client that tracks has a private link to
// each shard, on which the shard tracks it, so every option keeps Redis's meaning. When a link is
// lost, so is what its shard knew, and the client is told to forget everything.
package tracker

import (
	"bytes"
	"slices"

	"keyway/internal/eventloop"
	"keyway/internal/redis/resp"
	"keyway/internal/redis/tracking"
	"keyway/internal/shard/fence"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

const invalidationChannel = "__redis__:invalidate"

// Client is one that tracks, or that gets another's invalidations.
type Client interface {
	task.Session
	PushIfSubscribed(message []byte)
}

// Tracker is one client's tracking.
type Tracker struct {
	Options tracking.Options

	client Client
	// target gets the invalidations. It may belong to another loop.
	target  Client
	links   map[*pool.Shard]*link.Link
	stopped bool
	// relisten reconnects for BCAST, which no read would do.
	relisten *eventloop.Timer
}

// New turns tracking on. It begins with the first command on each of [Tracker.LinkTo].
func New(client, target Client, options tracking.Options) *Tracker {
	t := &Tracker{client: client, Options: options, target: target, links: map[*pool.Shard]*link.Link{}}
	t.relisten = client.Pool().Loop.NewTimer(t.listenEverywhere)
	return t
}

// Change takes the options of another CLIENT TRACKING ON.
func (t *Tracker) Change(target Client, options tracking.Options) {
	options.Prefixes = slices.Concat(t.Options.Prefixes, options.Prefixes)
	changed := !slices.Equal(t.Options.Command(), options.Command())
	if t.Options, t.target = options, target; changed {
		t.dropLinks()
		t.ForgetAll()
	}
}

// Stop turns tracking off.
func (t *Tracker) Stop() {
	t.stopped = true
	t.dropLinks()
}

// LinkTo returns the client's own link to a shard.
func (t *Tracker) LinkTo(s *pool.Shard) *link.Link {
	if t.links[s] == nil {
		heard := &listener{tracker: t, shard: s}
		heard.link = s.NewLink(link.Options{State: t.client.State(), Role: link.Tracking, Listener: heard, Setup: t.Options.Command()})
		t.links[s] = heard.link
	}
	return t.links[s]
}

// Follow moves the links to the client's new state.
func (t *Tracker) Follow(previous link.State) {
	if t.client.State().Protocol != previous.Protocol {
		t.dropLinks()
		t.ForgetAll()
		return
	}
	for _, l := range t.links {
		l.Switch(t.client.State())
	}
}

// ForgetAll is for when the shards that tracked the client are no longer the ones that would know.
func (t *Tracker) ForgetAll() {
	t.Invalidate(nil)
	if t.Options.Broadcast {
		t.listenEverywhere()
	}
}

func (t *Tracker) dropLinks() {
	links := t.links
	t.links = map[*pool.Shard]*link.Link{}
	for _, l := range links {
		l.Discard()
	}
	t.relisten.Stop()
}

func (t *Tracker) listenEverywhere() {
	for _, s := range t.client.Pool().Shards {
		if l := t.LinkTo(s); !l.Connected() {
			l.Ask(func(reply outcome.Reply) {
				if !reply.IsError() { // What was cached while the shard was not heard may be stale.
					t.Invalidate(nil)
				}
			}, "PING")
		}
	}
}

// Invalidate tells the target about an encoded array of keys, or about all if keys is nil.
func (t *Tracker) Invalidate(keys []byte) {
	target, home := t.target, t.client.Pool().Loop
	if away := target.Pool().Loop; away != home {
		keys = bytes.Clone(keys)
		away.Post(func() {
			if pushInvalidation(target, keys); target.Gone() {
				home.Post(func() { t.reportBrokenRedirect(target) })
			}
		})
	} else if pushInvalidation(target, keys); target.Gone() {
		t.reportBrokenRedirect(target)
	}
}

func pushInvalidation(to Client, keys []byte) {
	protocol := to.State().Protocol
	if keys == nil {
		keys = resp.AppendNull(nil, protocol)
	}
	if protocol == resp.RESP3 {
		to.Push(append(resp.AppendStrings(resp.AppendPushHeader(nil, resp.RESP3, 2), "invalidate"), keys...))
	} else {
		to.PushIfSubscribed(append(resp.AppendStrings(resp.AppendArrayHeader(nil, 3), "message", invalidationChannel), keys...))
	}
}

func (t *Tracker) reportBrokenRedirect(target Client) {
	if t.stopped || t.target != target {
		return
	}
	t.Options.RedirectBroken = true
	if t.client.State().Protocol == resp.RESP3 {
		t.client.Push(resp.AppendInt(resp.AppendStrings(resp.AppendPushHeader(nil, resp.RESP3, 2), "tracking-redir-broken"), target.ID()))
	}
}

// listener hears one shard's invalidations.
type listener struct {
	tracker *Tracker
	shard   *pool.Shard
	link    *link.Link
}

func (l *listener) Intercept(reply []byte) bool {
	if resp.Kind(reply[0]) != resp.KindPush {
		return false
	}
	if message := outcome.Of(reply).Decode(); message.At(0).String() == "invalidate" {
		if keys := message.At(1); keys.Null {
			l.tracker.Invalidate(nil)
		} else if visible := withoutReserved(keys); visible != nil {
			l.tracker.Invalidate(visible)
		}
	}
	return true
}

func (l *listener) Lost() {
	t := l.tracker
	if l.shard.Retired {
		delete(t.links, l.shard)
	}
	if wasConnected, _ := l.link.LastFailure(); wasConnected {
		t.Invalidate(nil)
	}
	if t.Options.Broadcast && !t.relisten.Armed() {
		t.relisten.Reset(link.RelistenDelay)
	}
}

// withoutReserved is needed since BCAST covers the proxy's own keys too. It returns nil if no key is left.
func withoutReserved(keys resp.Value) []byte {
	if !slices.ContainsFunc(keys.Elements, func(key resp.Value) bool { return fence.IsReserved(key.Text) }) {
		return keys.Raw
	}
	var visible []string
	for _, key := range keys.Elements {
		if !fence.IsReserved(key.Text) {
			visible = append(visible, key.String())
		}
	}
	if visible == nil {
		return nil
	}
	return resp.AppendCommand(nil, visible...)
}
