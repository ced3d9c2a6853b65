package link

import (
	"cmp"
	"container/list"
	"context"
	"sync"
	"time"

	"keyway/internal/base/budget"
	"keyway/internal/eventloop"
	"keyway/internal/redis/command"
	"keyway/internal/shard/liveness"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/freelist"
	"keyway/proxy/internal/outcome"
)

const (
	maxFreeUnits  = 8 << 10
	maxFreeFrames = 1 << 10
)

// Receiver takes the replies to units. The bytes are valid only during the call.
type Receiver interface {
	Receive(part int, reply outcome.Reply)
}

// Joint is a receiver whose units stand for the writes of other senders than their own.
type Joint interface {
	Senders(part int) []*Sender
}

// ReceiverFunc is a function as a [Receiver].
type ReceiverFunc func(outcome.Reply)

// Receive calls the function.
func (f ReceiverFunc) Receive(_ int, reply outcome.Reply) { f(reply) }

// Sender is what a link needs to know of the client whose commands it carries.
type Sender struct {
	// Confirms has the reply to a write wait until any one replica has it, as under write_ack: replica.
	// Every sender's writes wait for the replicas that are in sync, on whichever link.
	Confirms bool
	// Pinned units fail with their connection, even those that have not been sent.
	Pinned bool
	// Asking is for a command that follows a cluster's ASK.
	Asking bool
	// Caching is the choice of CLIENT CACHING, which goes with commands on a [Tracking] link.
	Caching    Caching
	Scripts    Scripts
	Redirector Redirector
	// Memory, unless nil, pays for a large reply while it comes in.
	Memory *budget.Account
}

// Caching is the argument of CLIENT CACHING, or none.
type Caching uint8

// The choices.
const (
	CachingUnsaid Caching = iota
	CachingYes
	CachingNo
)

// Scripts knows the scripts that a shard may lack.
type Scripts interface {
	// Prepare sees each scripting command that is sent, and returns the source of
	// the script that it calls by digest, if that is known.
	Prepare(*call.Call) (source string)
}

// Redirector sees the reply to each of a sender's units on a cluster's node, and reports
// whether it takes the unit. It must then pass it to [Link.Hand] or [Link.Reject].
type Redirector interface {
	Intercept(*Link, *Unit, outcome.Reply) bool
}

var functions = command.Named("function")

// proxyItself sends what is no client's. None of that counts as a write, or is sent twice.
var proxyItself = new(Sender)

// Unit is a place in a link's queue. Whoever passes one to [Link.Forward] sets To, From and Started.
type Unit struct {
	To      Receiver
	From    *Sender
	Spec    *command.Spec
	Started time.Duration
	// Size is the number of bytes that the link sends for it.
	Size int

	part   int // tells a receiver's units apart
	next   *Unit
	frame  *frame // nil for a command that goes alone
	offset int64  // of the first byte, in the connection's stream
	// writes says that a failure must tell whether it may have been applied.
	writes   bool
	confirms bool
	pooled   bool
	// heldBytes is its reply in the sender's account, while that waits for a replica.
	heldBytes int
}

// Confirms reports whether the unit's reply waits for a replica.
func (u *Unit) Confirms() bool { return u.confirms }

// effect is what a failure says about the unit.
func (u *Unit) effect(wasSent bool) outcome.Effect {
	switch {
	case !u.writes:
		return outcome.NoEffect
	case wasSent:
		return outcome.MaybeApplied
	}
	return outcome.NotApplied
}

// Loop is what all links on one event loop share.
type Loop struct {
	*eventloop.Loop
	// Background runs what may block, such as a dial, until Lifetime ends.
	Background *sync.WaitGroup
	Lifetime   context.Context
	// Secret is random, and never shown to a client.
	Secret string
	// Hosts is the process's.
	Hosts *liveness.Hosts

	// lent are the borrowed links that have a connection, in the order in which they are reclaimed.
	lent list.List

	markers   int
	frames    freelist.List[frame]
	scratch   []byte
	free      *Unit
	freeCount int
}

func (l *Loop) newUnit(from *Sender, to Receiver, part int) *Unit {
	u := l.free
	if u == nil {
		u = &Unit{pooled: true}
	} else {
		l.free, l.freeCount = u.next, l.freeCount-1
	}
	u.From, u.To, u.part, u.Started = from, to, part, l.Elapsed()
	return u
}

// Forward queues a command in the caller's own unit. The reply never arrives before it returns.
func (l *Link) Forward(u *Unit, cmd *call.Call) {
	if u.prepare(cmd.Spec, cmd.Writes()) {
		l.send(u, cmd.Encoded)
	} else {
		l.sendFramed(u, cmd)
	}
}

// prepare reports whether the unit's command goes alone.
func (u *Unit) prepare(spec *command.Spec, writes bool) (alone bool) {
	from := u.From
	u.Spec, u.writes, u.confirms = spec, writes && from != proxyItself, writes && from.Confirms
	// The proxy's own libraries need no marker: their errors have no line break.
	return (!call.Has(spec, call.Scripting|call.RunsTransaction) || from == proxyItself && spec.Parent == functions) && !from.Asking && from.Caching == CachingUnsaid
}

// Send is [Link.Forward] with a unit of the link's. A nil sender is the proxy itself.
func (l *Link) Send(from *Sender, to Receiver, part int, cmd *call.Call) {
	l.Forward(l.group.Loop.newUnit(cmp.Or(from, proxyItself), to, part), cmd)
}

// SendEncoded is [Link.Send] for a command that has not been parsed. It allocates nothing if that goes alone.
func (l *Link) SendEncoded(from *Sender, to Receiver, part int, spec *command.Spec, encoded []byte) {
	u := l.group.Loop.newUnit(cmp.Or(from, proxyItself), to, part)
	if u.prepare(spec, call.MayWrite(spec)) {
		l.send(u, encoded)
	} else {
		l.sendFramed(u, call.Decode(spec, encoded))
	}
}

// Ask sends a command of the proxy's own.
func (l *Link) Ask(receive ReceiverFunc, words ...string) {
	l.Send(nil, receive, 0, call.New(words...))
}

// Tell sends a command of the proxy's own whose reply does not matter.
func (l *Link) Tell(words ...string) { l.Ask(ignore, words...) }

func ignore(outcome.Reply) {}

// Hand gives a unit that has left the queue its reply.
func (l *Link) Hand(u *Unit, reply outcome.Reply) {
	to, part := u.To, u.part
	if u.heldBytes > 0 {
		u.From.Memory.Resize(&u.heldBytes, 0)
	}
	if f := u.frame; f != nil {
		if u.frame = nil; f.search.grace == nil { // That timer refers to it.
			*f = frame{}
			l.group.Loop.frames.Put(f, maxFreeFrames)
		}
	}
	if loop := l.group.Loop; u.pooled && loop.freeCount < maxFreeUnits {
		u.From, u.To, u.next = nil, nil, loop.free
		loop.free, loop.freeCount = u, loop.freeCount+1
	}
	to.Receive(part, reply)
}

// Reject fails a unit that has left the queue and has certainly not run.
func (l *Link) Reject(u *Unit, cause error) {
	l.group.PoolStats.ForwardErrors++
	l.Hand(u, outcome.Unavailable(l.group.Name, cause, u.effect(false)))
}
