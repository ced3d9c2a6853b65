package proxy

import (
	"bytes"
	"fmt"
	"time"

	"keyway/internal/eventloop"
	"keyway/internal/resp"
)

// link is a pipeline to a shard. It connects when it has something to send, and
// again after any failure. A failure closes the connection, so that a late reply
// meets nobody, and no write that has been sent is sent again.
type link struct {
	shard *shard
	lane  lane
	loop  *eventloop.Loop
	// replica is set for a link that goes there instead of to the primary.
	replica *replica

	conn *eventloop.Conn // nil unless connected
	dialer
	journal
	unconfirmed unconfirmed
	screen

	// The requests without a reply, oldest first.
	head, tail *request
	waiting    int
	offset     int64 // of the next request, in this connection's stream
	markers    int   // so far, which numbers them
	// gate is the request behind which nothing has been written: see link.gates.
	gate *request

	timer *eventloop.Timer
	// blockFor is how long a blocking command may keep the shard silent.
	blockFor time.Duration
	// heardAt is when the last reply came. The timeout is for silence: a shard that
	// works through one client's long pipeline must not fail the others.
	heardAt time.Duration
	// slowRead is a fading maximum of how long its reads from copies have taken.
	slowRead time.Duration

	// listener takes what the shard sends unasked, and setup is the command that
	// makes it do so. A link in RESP2 can hear invalidations only on a second
	// connection, its inbox.
	listener listener
	setup    []string
	inbox    *eventloop.Conn

	learned  learned
	failures int // so it also numbers the connections
	// lastFailure ended a connection if wasConnected is set, and else an attempt.
	lastFailure  error
	wasConnected bool
	// hungUp and discarded are the ends of a private link.
	hungUp, discarded bool

	// stalled holds the clients that wait for the link to stop being congested.
	stalled map[*client]struct{}
}

// listener takes what a shard sends without being asked.
type listener interface {
	// intercept reports whether a reply was such a message, and takes it.
	intercept(reply []byte) bool
	// lost says that messages may have been missed, and no more will come.
	lost(*link)
}

// learned is what a link knows about the process at the other end. It holds for
// one connection.
type learned struct {
	// answered means that some request was, and fastest is then the least time that one took.
	answered bool
	fastest  time.Duration
	runID    string
	// transacts means that the latest MULTI was accepted, at transactedAt.
	transacts    bool
	transactedAt time.Duration
	functions    map[string]struct{}
	// scripts were sent at the loop's time scriptsAt.
	scripts   []scriptID
	scriptsAt time.Duration
}

func (k *learned) isNearby() bool { return k.answered && k.fastest <= nearbyRoundTrip }

func newLink(s *shard, in lane) *link {
	l := &link{shard: s, lane: in, loop: s.pool.worker.loop}
	l.timer = l.loop.NewTimer(l.checkTimeout)
	s.links[l] = struct{}{}
	return l
}

func (l *link) unsentBytes() int {
	if l.conn == nil {
		return len(l.unanswered())
	}
	return l.conn.Unsent() + l.withheldBytes()
}

func (l *link) congested() bool {
	return l.unsentBytes() >= congestedBytes || l.waiting >= congestedRequests
}

// stall makes c wait until the link has room.
func (l *link) stall(c *client) verdict {
	if l.stalled == nil {
		l.stalled = map[*client]struct{}{}
	}
	if l.conn != nil && l.conn.Unsent() > 0 {
		l.conn.NotifyDrain()
	}
	return c.waitIn(l.stalled)
}

func (l *link) releaseStalled() {
	if len(l.stalled) > 0 && !l.congested() {
		resumeAll(l.stalled)
	}
}

// send queues one encoded command, whose reply goes to r.
func (l *link) send(r *request, encoded []byte) {
	r.nextOnLink, r.offset, r.size = nil, l.offset, len(encoded)
	l.offset += int64(len(encoded))
	l.shard.stats.countRequest(len(encoded))
	l.waiting++
	if l.head != nil {
		l.tail.nextOnLink = r
	} else {
		l.head, l.journaling = r, l.shard.failsOver && (l.stateless || l.shard.pool.cluster != nil)
		if timeout := l.timeout(); timeout > 0 && !l.timer.Armed() {
			l.timer.Reset(timeout)
		}
	}
	l.tail = r

	if l.conn == nil || l.journaling || l.gate != nil {
		l.kept = append(l.kept, encoded...)
	}
	switch {
	case l.gate != nil:
	case l.conn != nil:
		if r.framing != unframed && l.gates(r) {
			l.gate = r
		}
		l.conn.Pass(encoded)
		l.flush()
	case l.cutOff():
		l.timer.Reset(0) // Not now: the caller may have more to queue, and expects no reply yet.
	default:
		l.connect()
	}
}

// flush has the requests written at the end of the round, unless they may as well
// wait. A write costs as much as forwarding twenty requests, so while a nearby
// shard has a queue to work on, the next batch gathers and leaves when it is done.
func (l *link) flush() {
	busy := l.head.offset < l.conn.Sent() && l.offset-l.head.offset >= gatherFromBytes
	if !busy || !l.learned.isNearby() || l.conn.Unsent() >= gatherUpToBytes {
		l.conn.Flush()
	}
}

// ask sends a command of the proxy's own. The reply never arrives before ask returns.
func (l *link) ask(to receiver, part int, writes bool, encoded []byte) {
	r := l.shard.pool.worker.newRequest()
	r.receiver, r.part, r.writes = to, part, writes
	switch _, switches := to.(*laneChange); {
	case switches:
		r.framing = switchesLane
	case string(encoded) == encodedMulti:
		r.framing = opensTransaction
	case string(encoded) == encodedExec:
		r.framing = endsTransaction
	}
	l.send(r, encoded)
}

// tell sends a command whose reply does not matter.
func (l *link) tell(words ...string) { l.ask(ignore{}, 0, false, resp.AppendCommand(nil, words...)) }

func (l *link) onReply(reply []byte) {
	if l.listener != nil && l.listener.intercept(reply) {
		return
	}
	r := l.head
	if r == nil {
		l.breakDown(fmt.Errorf("%w: %.100q", errUnexpectedReply, reply))
		return
	}
	if r.isMarker && !l.reachesMarker(r, reply) || l.replica != nil && !l.replicaServes(reply) {
		return
	}
	switch next := r.nextOnLink; {
	case next != nil && next.isMarker && r.framing == endsTransaction && bytes.Contains(reply, []byte(l.markerText(next.part))):
		l.breakDown(errRunOn)
	case r.framing != unframed && !l.heedFraming(r, reply):
	case r == l.gate:
		l.passGate(reply)
	default:
		l.answer(r, reply)
	}
}

// answer takes the oldest request off the queue.
func (l *link) answer(r *request, reply []byte) {
	l.head = r.nextOnLink
	l.waiting--
	now, s := l.loop.Elapsed(), l.shard
	if l.blockFor == 0 { // A wait that the client asked for says nothing about the shard.
		s.stats.countReply(len(reply), resp.IsError(reply), now-r.started)
	}
	if s.shedder != nil && l.stateless && l.replica == nil && l.listener == nil { // Only shared links have the clients' queue.
		s.shedder.Observe(now - r.started)
	}
	if l.heardAt = now; !l.learned.answered || now-r.started < l.learned.fastest {
		l.learned.answered, l.learned.fastest = true, now-r.started
	}
	if s.down && l.replica == nil {
		s.recovered()
	}
	if s.pool.cluster != nil && l.takesReply(r, reply) {
		return
	}
	if r.confirms || len(l.unconfirmed.requests) > 0 {
		l.holdForReplica(r, reply)
		return
	}
	l.hand(r, reply)
}

func (l *link) hand(r *request, reply []byte) {
	if r.receiver == nil {
		r.complete(reply)
		return
	}
	to, part := r.receiver, r.part
	l.shard.pool.worker.free(r)
	to.receive(part, reply)
}
