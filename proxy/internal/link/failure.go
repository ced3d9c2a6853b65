package link

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"keyway/internal/base/descriptors"
	"keyway/internal/eventloop"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/outcome"
)

const (
	// slowestBytesPerSecond extends the timeout of a large request or reply.
	slowestBytesPerSecond = 16 << 20
	redialDelay           = 20 * time.Millisecond
	// DefaultTimeout bounds dials and other waits of the proxy's own, in a pool that has no timeout.
	DefaultTimeout = 5 * time.Second
	// RelistenDelay spaces out a [Listener]'s attempts to hear a lost shard again.
	RelistenDelay = 100 * time.Millisecond
)

// Why a shard did not answer.
var (
	ErrClosed      = errors.New("it closed the connection")
	ErrDiscarded   = errors.New("the client went away")
	ErrStopping    = errors.New("the proxy is stopping")
	ErrBreakerOpen = errors.New("its circuit breaker is open")
	ErrKeysMoved   = errors.New("its keys were being moved without this proxy")

	errPrimaryChanged = errors.New("its primary has been replaced")
)

// dialer is a link's state between connections.
type dialer struct {
	// cancelDial is set while an attempt is under way.
	cancelDial context.CancelFunc
	// notBefore delays the attempt after a failed one. Units wait for that
	// attempt rather than fail at once, so a shard that is back is used.
	notBefore time.Duration
	// name is the connection's on the shard, if it has one.
	name string
	// outdated means that the shard has a newer fence, so the queue may be routed by an old placement.
	outdated bool
	// resumed means that the queue has outlasted a connection or an attempt.
	resumed bool
}

// Attempt is how to make one connection.
type Attempt struct {
	// Name is the connection's on the shard, or empty.
	Name string
	// Dial runs off the loop, and returns the link's socket and then its inbox's if it has one.
	// It calls outdated if the shard shows that the proxy may have missed a move.
	Dial func(ctx context.Context, outdated func()) ([]eventloop.Socket, error)
	// Outdated, if set, reports on the loop whether the placement has changed since the attempt began.
	Outdated func() bool
}

// Connect starts an attempt, unless one is under way. Nothing is written before
// the handshake has succeeded: it could otherwise run in the wrong database.
func (l *Link) Connect() {
	if l.conn != nil || l.cancelDial != nil {
		return
	}
	attempt, cancel := context.WithCancel(l.group.Loop.Lifetime)
	plan := l.group.Owner.PrepareDial(l.Options)
	l.name, l.cancelDial = plan.Name, cancel
	delay := l.notBefore - l.loop.Elapsed()
	l.group.Loop.Background.Go(func() {
		select {
		case <-time.After(delay):
		case <-attempt.Done():
		}
		sockets, err := plan.Dial(attempt, func() {
			l.loop.Post(func() { l.outdated = l.outdated || attempt.Err() == nil })
		})
		posted := l.loop.Post(func() {
			if attempt.Err() == nil {
				l.outdated = l.outdated || plan.Outdated != nil && plan.Outdated()
				l.onDialed(sockets, err)
			} else {
				closeAll(sockets)
			}
		})
		if !posted {
			closeAll(sockets)
		}
	})
}

func closeAll(sockets []eventloop.Socket) {
	for _, socket := range sockets {
		socket.Close()
	}
}

func (l *Link) abandonDial() {
	if l.cancelDial != nil {
		l.cancelDial()
		l.cancelDial = nil
	}
}

func (l *Link) onDialed(sockets []eventloop.Socket, err error) {
	switch {
	case err == nil:
	case l.head != nil && l.makeRoom(err):
		l.abandonDial()
		if l.resumed = true; resp.IsOutOfClients(err) { // The shard must first see the other link close.
			l.notBefore = l.loop.Elapsed() + redialDelay
		}
		l.Connect()
		return
	case errors.Is(err, descriptors.ErrScarce): // The shard is not to blame.
		l.fail(descriptors.ErrScarce)
		return
	}
	owner := l.group.Owner
	// A move may have gone ahead without waiting for the queue.
	if err == nil && l.head != nil && (l.outdated || l.resumed && owner.HeldSince(l.head.Started)) && !owner.StillRoutes(l.Unanswered()) {
		closeAll(sockets)
		l.fail(ErrKeysMoved)
		return
	}
	l.abandonDial()
	for i, socket := range sockets {
		handler := &connection{link: l}
		conn, adoptErr := l.loop.Adopt(socket, handler)
		handler.conn, err = conn, errors.Join(err, adoptErr)
		if i == 0 {
			l.conn = conn
		} else {
			l.inbox = conn
		}
	}
	if err != nil {
		l.notBefore = l.loop.Elapsed() + redialDelay
		if refusal, is := l.refusedAsBusy(err); is {
			l.fail(refusal)
		} else {
			l.breakDown(err)
		}
		return
	}
	if l.resumed {
		l.heardAt = l.loop.Elapsed() // The silence so far was another connection's.
	}
	l.outdated, l.resumed = false, false
	l.noteConnected()
	l.writeQueue(0)
	l.trimJournal()
}

// timeout leaves the reads from a silent replica time to ask the primary.
func (l *Link) timeout() time.Duration {
	if l.Replica != nil {
		return l.group.timeout / 2
	}
	return l.group.timeout
}

// checkTimeout gives up the connection if its oldest unit is overdue. The timer
// is not moved for each unit: it fires, finds a newer head, and is set again.
func (l *Link) checkTimeout() {
	if l.head != nil && l.CutOff() {
		l.fail(ErrBreakerOpen)
		return
	}
	if l.head != nil {
		l.Connect() // The breaker may have closed since it kept transmit from that.
	}
	if l.head == nil || l.timeout() == 0 { // A reload may have lifted the limit.
		l.stopWatching()
		return
	}
	if l.awaitsPrimary() && l.resumable() {
		l.expireBacklog()
		return
	}
	transferBytes, blockFor := l.head.Size, time.Duration(0)
	if l.conn != nil {
		transferBytes, blockFor = transferBytes+l.conn.Unconsumed(), l.blockFor
	}
	silence := l.Silence() - blockFor - time.Duration(transferBytes)*time.Second/slowestBytesPerSecond
	nextCheck := l.checkHost(silence)
	if left := l.timeLeft(silence); left > 0 {
		l.timer.Reset(min(left, nextCheck))
		return
	}
	cause := fmt.Errorf("it timed out after %v", l.exceeded(silence))
	l.group.Stats.Timeouts++
	l.blame(cause)
	l.countAgainstBreaker()
	l.end(cause, l.resumable())
}

// breakDown is for a fault of the shard or the network.
func (l *Link) breakDown(cause error) {
	switch closed := errors.Is(cause, ErrClosed); {
	case closed && l.hungUp:
		l.fail(ErrDiscarded)
		return
	case closed:
		l.group.Stats.LinkEOFs++
	default:
		l.group.Stats.LinkErrors++
	}
	if l.head != nil { // Shards may close idle connections.
		l.blame(cause)
		if !l.group.FailsOver { // There, units may wait out their timeout for a new primary.
			l.countAgainstBreaker()
		}
	}
	l.startOver(cause)
}

func (l *Link) blame(cause error) {
	if g := l.group; !g.Down && l.Replica == nil {
		g.Down, g.downSince = true, l.loop.Elapsed()
	}
	l.group.Owner.Failed(l.Replica, cause)
}

// startOver gives up the connection or the attempt, and keeps the units that can wait for another.
func (l *Link) startOver(cause error) {
	if !l.awaitsPrimary() {
		l.end(cause, l.resumable())
		return
	}
	l.abandonDial()
	l.lastFailure, l.resumed = cause, true
	l.Connect()
}

// fail closes the connection and fails every unit.
func (l *Link) fail(cause error) { l.end(cause, false) }

func (l *Link) end(cause error, resume bool) {
	stuck := resume && l.mayBeStuck()
	l.stopWatching()
	l.noteDisconnected()
	var sent int64
	if l.conn != nil {
		sent = l.conn.Sent()
		l.conn.Close()
	}
	if l.inbox != nil {
		l.inbox.Close()
	}
	l.abandonDial()
	l.failures, l.lastFailure, l.wasConnected = l.failures+1, cause, l.conn != nil
	lost, name := l.takeUnanswered(sent), l.name
	// The link is whole again before any receiver can use it.
	l.conn, l.inbox, l.Learned, l.outdated, l.resumed = nil, nil, Learned{}, false, false
	l.leaving = l.leaving && l.stateless()
	l.timer.Stop()
	var answered *Unit // A script whose marker alone is missing has its reply.
	if len(lost) > 0 && lost[0].frame != nil && lost[0].frame.result != nil && lost[0].frame.refusal == nil &&
		!lost[0].confirms && !l.mustReplicate(lost[0].Unit) {
		answered, lost = lost[0].Unit, lost[1:]
	}
	if resume {
		lost = l.resume(lost, stuck)
	}
	if l.leaving && l.head == nil {
		delete(l.group.links, l)
	}
	if name != "" && slices.ContainsFunc(lost, func(u lostUnit) bool { return u.writes && u.wasSent }) {
		l.group.Owner.LostWrite(name)
	}

	l.releaseUnconfirmed(cause)
	l.failUnreplicated(cause)
	if answered != nil {
		l.Hand(answered, outcome.Of(answered.frame.result))
	}
	for _, u := range lost {
		l.giveUp(u.Unit, cause, u.wasSent)
	}
	l.releaseStalled()
	if l.Listener != nil && !l.discarded {
		l.Listener.Lost()
	}
}

// giveUp fails a unit that has left the queue without its reply.
func (l *Link) giveUp(u *Unit, cause error, wasSent bool) {
	if _, isCheckpoint := u.To.(*checkpointReceiver); isCheckpoint { // No request has failed with it.
		l.Hand(u, outcome.Reply{})
		return
	}
	g, effect := l.group, u.effect(wasSent)
	for range u.commands() {
		g.Stats.Unanswered++
		if errors.Is(cause, ErrBreakerOpen) {
			g.Stats.BreakerRefusals++
			effect = outcome.NotApplied
		}
		if !errors.Is(cause, ErrDiscarded) {
			g.PoolStats.ForwardErrors++
			g.Stats.CountReply(0, true, l.loop.Elapsed()-u.Started)
		}
	}
	if refusal, is := errors.AsType[busyRefusal](cause); is {
		l.Hand(u, outcome.Error(refusal))
		return
	}
	l.Hand(u, outcome.Unavailable(g.Name, cause, effect))
}

// leave has a link to a cluster's node that is no longer its shard's primary, but still answers, finish
// its queue. It reports false if there is nothing to finish. Closing it would leave writes in doubt that
// the node is about to refuse. A shared link stays so, since only a task that has it in hand can use it again.
func (l *Link) leave() bool {
	if l.conn == nil || l.head == nil || l.blockFor > 0 || l.Listener != nil && l.Role != Tracking {
		return false
	}
	l.leaving = true
	for _, links := range []sharedLinks{l.group.shared, l.group.confirming} {
		if index := slices.Index(links, l); index >= 0 {
			links[index] = nil
		}
	}
	return true
}
