package rediscluster

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"keyway/internal/redis/cluster"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

const (
	// maxHops redirects in a row are followed at once: MOVED, and then ASK.
	maxHops = 2
	// After that a command starts again at its slot's owner, after a pause that doubles.
	minRetryPause = time.Millisecond
	maxRetryPause = 50 * time.Millisecond
)

var errOvertaken = errors.New("it refused the command, and then ran a later one on the same key")

// Client is one whose commands may be redirected.
type Client interface {
	task.Session
	// Bar keeps the client's next command back until all before it are answered.
	Bar()
	// RanElsewhere says that a node which the proxy did not expect to has run a command.
	RanElsewhere(*call.Call)
}

// Redirects are one client's commands that nodes have refused. The zero value has none.
type Redirects struct {
	// gathering holds the batches whose link may still refuse more.
	gathering map[*link.Link]*batch
}

// Intercept takes a unit that a node has refused, and sends it on in good time. It must also see those that were not.
func (r *Redirects) Intercept(c Client, l *link.Link, u *link.Unit, reply outcome.Reply) (taken bool) {
	b, redirect := r.gathering[l], reply.Failure.Redirect()
	if redirect == nil {
		if b != nil {
			b.overtake(l.CallOf(u))
		}
		return false
	}
	cmd := l.CallOf(u)
	if b == nil {
		b = r.begin(c, l)
	}
	refused := &retry{batch: b, unit: u, cmd: cmd, redirect: redirect, pause: minRetryPause}
	refused.sender = link.Sender{Confirms: u.Confirms(), Scripts: u.From.Scripts, Redirector: refused}
	b.retries = append(b.retries, refused)
	for _, key := range cmd.Keys() {
		b.byKey[string(key)] = append(b.byKey[string(key)], refused)
	}
	return true
}

// batch is the commands of one client that one link's node has refused, oldest first.
type batch struct {
	client  Client
	origin  *link.Link
	pool    *pool.Pool // the node's, to which a route may have led the client
	retries []*retry
	byKey   map[string][]*retry
	// giveUpAt moves on with every command that gets through.
	giveUpAt time.Duration
}

// begin sends a PING, by whose reply the link has answered all else of the client's.
func (r *Redirects) begin(c Client, l *link.Link) *batch {
	b := &batch{client: c, origin: l, pool: pool.ShardOf(l).Pool, byKey: map[string][]*retry{}}
	if r.gathering == nil {
		r.gathering = map[*link.Link]*batch{}
	}
	r.gathering[l] = b
	c.Bar()
	connection := l.Connection()
	l.Ask(func(outcome.Reply) {
		if delete(r.gathering, l); l.Connection() != connection { // Nobody knows which of the later commands have run.
			for _, refused := range b.retries {
				_, refused.failure = l.LastFailure()
			}
		}
		b.notePassage()
		b.goOn()
	}, "PING")
	return b
}

// patience is how long a command may be sent from node to node.
func (b *batch) patience() time.Duration { return cmp.Or(b.pool.Config.Timeout, link.DefaultTimeout) }

func (b *batch) notePassage() { b.giveUpAt = b.pool.Loop.Elapsed() + b.patience() }

// overtake fails the commands that had to come before one which has run.
func (b *batch) overtake(ran *call.Call) {
	for _, key := range ran.Keys() {
		for _, refused := range b.byKey[string(key)] {
			if refused.cmd.Writes() || ran.Writes() {
				refused.failure = errOvertaken
			}
		}
	}
}

// goOn sends the oldest command that may still be sent, and fails those before it.
func (b *batch) goOn() {
	for ; len(b.retries) > 0; b.retries = b.retries[1:] {
		next := b.retries[0]
		if next.failure == nil && next.follow() {
			return
		}
		b.origin.Reject(next.unit, next.failure)
	}
}

// retry is a refused command on its way to a node that runs it.
type retry struct {
	*batch
	unit     *link.Unit
	cmd      *call.Call
	sender   link.Sender
	redirect *outcome.Redirect // the latest
	// failure is set if it must not be sent again.
	failure error
	hops    int
	pause   time.Duration
}

// follow does what the latest refusal advises, or sets failure.
func (r *retry) follow() (underWay bool) {
	p, asked := r.pool, r.redirect.Advice == cluster.Ask
	target := p.Topology.Layout.ShardAt(r.redirect.Address)
	if !asked || target < 0 {
		p.RequestRefresh(r.redirect.Address)
	}
	switch {
	case target >= 0 && r.hops < maxHops:
		r.hops++
		r.send(p.Shards[target], asked)
	case p.Loop.Elapsed() < r.giveUpAt:
		// A node outside the layout is not dialled on one reply's word.
		p.Loop.NewTimer(func() { r.send(r.owner(), false) }).Reset(r.pause)
		r.hops, r.pause = 0, min(2*r.pause, maxRetryPause)
	default:
		r.failure = fmt.Errorf("the cluster refused the command for %v, last with %.100q", r.patience(), r.redirect.Text)
	}
	return r.failure == nil
}

func (r *retry) owner() *pool.Shard {
	for _, key := range r.cmd.Keys() {
		return r.pool.Owner(key)
	}
	return r.pool.AnyShard() // Any node knows where to redirect it.
}

func (r *retry) send(to *pool.Shard, asking bool) {
	shared := to.Shared
	if r.sender.Asking = asking; r.sender.Confirms {
		shared = to.Confirming
	}
	to.Stats.Redirected++
	shared(r.origin.State).Send(&r.sender, r, 0, r.cmd)
}

// Intercept keeps a further refusal from counting as a failure.
func (r *retry) Intercept(l *link.Link, u *link.Unit, reply outcome.Reply) bool {
	refused := reply.Failure.Redirect() != nil
	if refused {
		l.Hand(u, reply)
	}
	return refused
}

func (r *retry) Receive(_ int, reply outcome.Reply) {
	if r.redirect = reply.Failure.Redirect(); r.redirect == nil {
		if !reply.Failure.Unanswered() {
			r.notePassage()
		}
		r.retries = r.retries[1:]
		r.client.RanElsewhere(r.cmd)
		r.origin.Hand(r.unit, reply)
	}
	r.goOn()
}
