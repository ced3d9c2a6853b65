package link

import (
	"bytes"
	"container/list"
	"fmt"
	"slices"
	"time"

	"keyway/internal/base/descriptors"
	"keyway/internal/base/prefetch"
	"keyway/internal/eventloop"
	"keyway/internal/redis/cluster"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/outcome"
)

const (
	// congestedBytes not yet taken by a shard stop the clients that need it.
	congestedBytes = 1 << 20
	// congestedRequests do the same for a shard that reads but does not answer.
	congestedRequests = 64 << 10

	// Requests gather once this many bytes are unanswered, if the shard is this near.
	gatherFromBytes = 1 << 10
	gatherUpToBytes = 32 << 10
	nearbyRoundTrip = time.Millisecond
)

// State is the connection state that a link and its clients have in common.
type State struct {
	Protocol resp.Protocol
	// Database is as the client numbers it; see [Group.Database].
	Database int
}

// Default is the state of a new connection.
var Default = State{Protocol: resp.RESP2}

// Role says what a link is for, which decides what becomes of its queue when it fails.
type Role uint8

// The roles.
const (
	// Private links have one user, whose later commands may depend on the earlier.
	Private Role = iota
	// Shared links carry the commands of many clients, none of which depends on the connection.
	Shared
	// Tracking links are private to a client with CLIENT TRACKING on.
	Tracking
	// Signalling links read keys only to hear of their next change, so a read can go on over another connection.
	Signalling
	// Subscribing links offer a subscription to every node of a cluster, and expect most to refuse it.
	Subscribing
	// Keyless links are not fenced, and may connect to a shard that is busy.
	Keyless
)

// Options describe a link.
type Options struct {
	State State
	Role  Role
	// Replica is set for a link that goes there instead of to the primary.
	Replica *Replica
	// Listener takes what the shard sends unasked, and Setup is the command that makes it do so.
	Listener Listener
	Setup    []string
	// Label ends the connection's name on the shard, so that any proxy can find it there.
	Label string
	// Use is what the descriptor of a borrowed link is for.
	Use descriptors.Use
}

// DescriptorUse says how soon the link must do without a connection when descriptors run short.
func (o Options) DescriptorUse() descriptors.Use {
	if o.Role == Tracking {
		return descriptors.Lasting
	}
	return o.Use
}

// Listener takes what a shard sends without being asked.
type Listener interface {
	// Intercept reports whether a reply was such a message, and takes it.
	Intercept(reply []byte) bool
	// Lost says that messages may have been missed, and no more will come.
	Lost()
}

// Link is a pipeline to a shard. It connects when it has something to send, and again after any failure.
type Link struct {
	Options
	Learned Learned

	group *Group
	loop  *eventloop.Loop
	conn  *eventloop.Conn // nil unless connected
	// inbox is a second connection, on which alone a link in RESP2 can hear invalidations.
	inbox *eventloop.Conn
	dialer
	journal
	patience
	unconfirmed  unconfirmed
	unreplicated unreplicated

	// The units without a reply, oldest first, and the number of their commands.
	head, tail *Unit
	waiting    int
	offset     int64 // of the next unit, in this connection's stream

	timer *eventloop.Timer
	// blockFor is how long a blocking command may keep the shard silent.
	blockFor time.Duration
	// heardAt is when the last reply came. The timeout is for silence: a shard that
	// works through one client's long pipeline must not fail the others.
	heardAt time.Duration

	failures int // so it also numbers the connections
	// lastFailure ended a connection if wasConnected is set, and else an attempt.
	lastFailure  error
	wasConnected bool
	// leaving means that the connection ends with the queue: see Link.leave.
	leaving bool
	// hungUp and discarded are the ends of a private link.
	hungUp, discarded bool

	stalled Waiters
	// lent is its place in the loop's list, if it has one.
	lent *list.Element
}

// Learned is what is known about the process at the other end. It holds for one connection.
type Learned struct {
	RunID     string
	Functions map[string]struct{}
	// accepted are the commands that it has been seen to queue.
	accepted []command.ID

	// answered means that some request was, and fastest is then the least time that one took.
	answered bool
	fastest  time.Duration
	// transacts means that the latest MULTI was accepted, at transactedAt.
	transacts    bool
	transactedAt time.Duration
	// scripts are the digests that were loaded at the loop's time scriptsAt.
	scripts   []string
	scriptsAt time.Duration
}

// Accepts reports whether the process has been seen to take a command. Modules' commands are not told apart.
func (k *Learned) Accepts(spec *command.Spec) bool {
	return spec.ID != command.Other && slices.Contains(k.accepted, spec.ID)
}

// NoteAccepted says that it has.
func (k *Learned) NoteAccepted(spec *command.Spec) {
	if !slices.Contains(k.accepted, spec.ID) {
		k.accepted = append(k.accepted, spec.ID)
	}
}

// Fastest is the least time that a request has taken, or 0.
func (k *Learned) Fastest() time.Duration { return k.fastest }

func (k *Learned) isNearby() bool { return k.answered && k.fastest <= nearbyRoundTrip }

// Waiters are clients that wait for the same thing.
type Waiters map[Waiter]struct{}

// Waiter is a client whose next command cannot go on yet.
type Waiter interface{ Resume() }

// ResumeAll empties the set.
func (waiters Waiters) ResumeAll() {
	for waiter := range waiters {
		waiter.Resume()
	}
	clear(waiters)
}

// Connected reports whether the link has a connection.
func (l *Link) Connected() bool { return l.conn != nil }

// Connection numbers the present connection, or the next if there is none.
func (l *Link) Connection() int { return l.failures }

// LastFailure says why the last connection or attempt ended, and which of the two it was.
func (l *Link) LastFailure() (wasConnected bool, cause error) { return l.wasConnected, l.lastFailure }

// Waiting is the number of commands without a reply.
func (l *Link) Waiting() int { return l.waiting }

// HasAnswered reports whether the shard has answered all that was queued by a time of the loop.
func (l *Link) HasAnswered(since time.Duration) bool {
	return l.head == nil || l.head.Started > since || l.blockFor > 0
}

// Silence is how long the link has waited for its next reply.
func (l *Link) Silence() time.Duration {
	if l.head == nil {
		return 0
	}
	return l.loop.Elapsed() - max(l.head.Started, l.heardAt)
}

func (l *Link) unsentBytes() int {
	if l.conn == nil || l.gate != nil {
		return l.withheldBytes()
	}
	return l.conn.Unsent()
}

// Congested reports whether clients should wait before they send more.
func (l *Link) Congested() bool {
	return l.unsentBytes() >= congestedBytes || l.waiting >= congestedRequests
}

// Stalled returns the set that is resumed once the link has room.
func (l *Link) Stalled() Waiters {
	if l.stalled == nil {
		l.stalled = Waiters{}
	}
	if l.conn != nil && l.conn.Unsent() > 0 {
		l.conn.NotifyDrain()
	}
	return l.stalled
}

func (l *Link) releaseStalled() {
	if len(l.stalled) > 0 && !l.Congested() {
		l.stalled.ResumeAll()
	}
}

// send queues a unit of one command.
func (l *Link) send(u *Unit, encoded []byte) {
	l.enqueue(u)
	l.put(u, encoded)
	l.transmit()
}

func (l *Link) enqueue(u *Unit) {
	u.next, u.offset, u.Size = nil, l.offset, 0
	if l.head != nil {
		l.tail.next = u
	} else {
		l.begin(u)
	}
	l.tail = u
	if l.mustReplicate(u) && l.blockFor == 0 {
		l.scheduleCheckpoint()
	}
}

func (l *Link) begin(first *Unit) {
	l.head, l.journaling = first, l.group.FailsOver && (l.stateless() || l.group.InCluster)
	if timeout := l.timeout(); timeout > 0 && !l.timer.Armed() {
		l.timer.Reset(timeout)
	}
}

// put adds a command to the last unit.
func (l *Link) put(u *Unit, encoded []byte) {
	u.Size += len(encoded)
	l.offset += int64(len(encoded))
	l.waiting++
	l.group.Stats.CountRequest(len(encoded))
	withheld := l.conn == nil || l.gate != nil
	if withheld || l.journaling {
		l.kept = append(l.kept, encoded...)
	}
	if !withheld {
		l.conn.Pass(encoded)
	}
}

// transmit has the queue written at the end of the round, unless it may as well
// wait. A write costs as much as forwarding twenty requests, so while a nearby
// shard has a queue to work on, the next batch gathers and leaves when it is done.
// In a paced loop any unanswered request counts as a queue, since more are on their way.
// A subscription never waits, or a message on another link could overtake it.
func (l *Link) transmit() {
	switch {
	case l.conn != nil:
		busy := l.head.offset+int64(l.head.Size) <= l.conn.Sent() && (l.offset-l.head.offset >= gatherFromBytes || l.loop.Paced())
		if !busy || l.Role == Subscribing || !l.Learned.isNearby() || l.conn.Unsent() >= gatherUpToBytes {
			l.conn.Flush()
		}
	case l.CutOff():
		l.timer.Reset(0) // Not now: the caller expects no reply yet.
	default:
		l.Connect()
	}
}

func (l *Link) onReply(raw []byte) {
	switch u := l.head; {
	case l.Listener != nil && l.Listener.Intercept(raw):
	case u == nil:
		l.breakDown(fmt.Errorf("it sent a reply to no request: %.100q", raw))
	case l.Replica != nil && lacksData(raw):
		l.breakDown(fmt.Errorf("it answered %.100q", errorText(raw)))
	case u.frame != nil:
		l.onFramedReply(u, raw)
	default:
		prefetch.Ahead(u.next)
		l.count(u, raw)
		l.head = u.next
		l.finish(u, raw, raw)
	}
}

// lacksData reports whether a replica has nothing to answer from. No script goes to one.
func lacksData(raw []byte) bool {
	return outcome.Of(raw).HasCode("LOADING ") || outcome.Of(raw).HasCode("MASTERDOWN ")
}

func errorText(raw []byte) []byte { return bytes.TrimSpace(raw[1:]) }

// count takes note of the reply to one of a unit's commands.
func (l *Link) count(u *Unit, raw []byte) {
	now, g, failed := l.loop.Elapsed(), l.group, resp.IsError(raw)
	l.waiting--
	if l.blockFor == 0 { // A wait that the client asked for says nothing about the shard.
		g.Stats.CountReply(len(raw), failed, now-u.Started)
	}
	if g.Shedder != nil && l.Role == Shared && l.Replica == nil {
		g.Shedder.Observe(now - u.Started)
	}
	if l.heardAt = now; !l.Learned.answered || now-u.Started < l.Learned.fastest {
		l.Learned.answered, l.Learned.fastest = true, now-u.Started
	}
	if failed && g.ejects && u.frame == nil && countsAsFailure(raw) { // A script could forge one.
		l.blame(fmt.Errorf("it answered %.100q", errorText(raw)))
	} else if g.Down && l.Replica == nil {
		g.recovered()
	}
}

// countsAsFailure reports whether twemproxy counts a reply towards ejecting its server.
func countsAsFailure(raw []byte) bool {
	return outcome.Of(raw).HasCode("LOADING ") || outcome.Of(raw).HasCode("BUSY ") || outcome.Of(raw).HasCode("OOM ")
}

// finish answers a unit that has left the queue. evidence is what a cluster's refusal would show in.
func (l *Link) finish(u *Unit, raw, evidence []byte) {
	switch {
	case l.group.InCluster && l.redirects(u, raw, evidence):
	case l.mustReplicate(u):
		l.holdForInSync(u, u.charge(raw))
	case u.confirms || len(l.unconfirmed.units) > 0:
		l.holdForReplica(u, u.charge(raw))
	default:
		l.Hand(u, outcome.Of(raw))
	}
}

// redirects reports whether a unit is answered otherwise than by the node's reply.
func (l *Link) redirects(u *Unit, raw, evidence []byte) bool {
	reply := outcome.Of(raw)
	refusal, refused := cluster.ParseRefusal(evidence)
	if !refused && l.Replica != nil && l.mayHaveMigrated(u, raw) {
		l.group.Shared(l.State).requeue(lostUnit{Unit: u, kept: l.keptFrom(u)})
		return true
	}
	if refused {
		refusal = refusal.From(l.group.Owner.AddressOf(l.Replica).Addr)
		reply = outcome.Unavailable(l.group.Name, &outcome.Redirect{Refusal: refusal, Text: string(errorText(evidence))}, u.effect(false))
	}
	if redirector := u.From.Redirector; redirector != nil && redirector.Intercept(l, u, reply) {
		return true
	}
	if refused {
		if l.Role != Subscribing {
			l.group.Owner.Redirected(refusal.Address)
		}
		l.Reject(u, reply.Failure.Cause)
	}
	return refused
}

// mayHaveMigrated reports whether a cluster's replica has answered a client's read as it would for a missing key.
// A replica is not told of migrations, so only its primary can say whether the key is on another node.
// No write of that client is under way, since it would wait at the barrier for the read.
func (l *Link) mayHaveMigrated(u *Unit, raw []byte) bool {
	return l.Role == Shared && u.From != proxyItself && cluster.SuggestsAbsence(u.Spec, raw)
}

// connection is the handler of one of a link's connections. Events of one that
// the link has given up are ignored.
type connection struct {
	link   *Link
	conn   *eventloop.Conn
	framer resp.ReplyFramer
	large  largeReply
}

func (c *connection) current() bool { return c.link.conn == c.conn || c.link.inbox == c.conn }

func (c *connection) OnInput(input []byte) (consumed int) {
	l := c.link
	if l.head != nil && l.blockFor == 0 && l.Learned.answered {
		l.loop.NoteQueueing(max(l.loop.Elapsed()-l.head.Started-l.Learned.fastest, 0))
	}
	if c.large.refund(); c.large.skipping && c.current() {
		consumed = c.skip(input)
	}
	for consumed < len(input) && c.current() && !c.large.skipping {
		if l.endsAtMarker(input[consumed]) {
			size, found := c.takeUpToMarker(input[consumed:])
			if consumed += size; !found {
				break
			}
			continue
		}
		size, err := c.framer.Frame(input[consumed:])
		if err != nil {
			l.breakDown(err)
		}
		if size == 0 {
			consumed += c.awaitRest(input[consumed:])
			break
		}
		l.onReply(input[consumed : consumed+size])
		consumed += size
	}
	if c.current() && l.head != nil && l.conn.Unsent() > 0 {
		l.transmit()
	}
	if l.leaving && l.head == nil && c.current() {
		l.fail(errPrimaryChanged)
	}
	if len(l.kept) > 0 {
		l.trimJournal()
	}
	l.releaseStalled()
	return consumed
}

func (c *connection) OnDrain() { c.link.releaseStalled() }

func (c *connection) OnEOF() { c.OnClose(ErrClosed) }

func (c *connection) OnClose(cause error) {
	c.large.refund()
	switch {
	case !c.current():
	case cause == nil:
		c.link.fail(ErrStopping)
	default:
		c.link.breakDown(cause)
	}
}
