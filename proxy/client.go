package proxy

import (
	"errors"
	"net/netip"
	"time"

	"keyway/internal/base/budget"
	"keyway/internal/eventloop"
	"keyway/internal/redis/resp"
	"keyway/internal/shape"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/combine"
	"keyway/proxy/internal/gate"
	"keyway/proxy/internal/hot"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/rediscluster"
	"keyway/proxy/internal/stampede"
	"keyway/proxy/internal/task"
)

// waitReason says why a client's next command stays in its input.
type waitReason uint8

const (
	notWaiting waitReason = iota
	// waitWindow ends when half of the client's unanswered commands are answered.
	waitWindow
	// waitBarrier ends when all of them are. A command that takes another path than those
	// before it waits for that, and sets barred if those after it must not overtake it.
	waitBarrier
	// waitRelease is ended by what the client waits for: a congested link, a hold, a claim, a pause, a rate limit or a line of blocked clients.
	waitRelease
	// waitOutput ends when the client has read its replies. Only this wait goes on
	// reading, because most clients write a whole pipeline before they read.
	waitOutput
	// waitInput ends when the input is offered again, later in this round.
	waitInput
)

// client is one client's connection and session.
type client struct {
	front  *frontend
	worker *worker
	pool   *pool.Pool
	conn   *eventloop.Conn
	parser resp.RequestParser
	// peer is the zero value on a Unix socket.
	peer           netip.Addr
	spelledAddress string // or empty, until it is asked for

	// The commands whose replies have not been written yet, oldest first.
	head, tail  *request
	unanswered  int
	parkedBytes int
	window      int
	resumeAt    int // unanswered commands, in waitWindow
	waiting     waitReason
	dispatching bool // inside OnInput
	moreInput   bool // follows the command being dispatched
	// stalledOn is the set in which the client waits for a release.
	stalledOn link.Waiters
	// barred keeps later commands at the barrier until the queue is empty.
	barred bool
	// submitted does so for all but transactions across shards, one of which may not have been sent yet.
	submitted bool
	// yielded means that the next command has let the blocked clients of its keys go first.
	yielded bool
	// turn is the client's place in line for claimed keys, in waitRelease.
	turn *gate.Turn

	// gathered means that this OnInput has given the subscriber changes to send.
	gathered bool

	unflushedReplies int
	batching         bool // on the worker's list

	// finishing means that the client is closed once it has its replies, and
	// quitting that it gets no further command executed.
	finishing, quitting bool
	// leaving means that it is to be handed over to another process.
	leaving     bool
	gone        bool
	hangUpTimer *eventloop.Timer

	// ticket is paid from when the next command has been charged until it is accepted.
	ticket    shape.Ticket
	turnTimer *eventloop.Timer // made on first use
	// queuedBill names who pays for the results of the open transaction.
	queuedBill shape.Bill
	idle       idleState

	path path
	// wroteBy is a time by which all of the client's writes had been applied.
	wroteBy     time.Duration
	keyOrder    rediscluster.KeyOrder
	redirects   rediscluster.Redirects
	hot         *hot.Reader     // nil unless keys are hot
	writer      *combine.Writer // nil unless it has written to a hot counter
	leasedReads stampede.Reads
	// label describes the client in samples, while its name is labelledAs.
	label, labelledAs string

	session
}

func newClient(f *frontend, id int64) *client {
	c := &client{front: f, worker: f.worker, pool: f.pool, window: initialWindow}
	c.id, c.connectedAt, c.state = id, f.worker.loop.Elapsed(), link.Default
	c.sender.Scripts, c.sender.Redirector = &f.scripts, clusterClient{c}
	c.sender.Memory, c.parser.MaxArguments = openAccount(c), resp.ArgumentLimit(f.worker.server.memory.Limit())
	return c
}

// With LinkTo, SharedLinkTo, Push and Memory, these make a client a [task.Session].

func (c *client) Pool() *pool.Pool     { return c.pool }
func (c *client) Sender() *link.Sender { return &c.sender }
func (c *client) Gone() bool           { return c.gone }

// OnInput dispatches commands until the input ends or one has to wait.
func (c *client) OnInput(input []byte) (consumed int) {
	w := c.worker
	c.waiting, c.dispatching = notWaiting, true
	if c.turn != nil { // Later claims come into force only at the end of the round.
		c.turn.End()
		c.turn = nil
	}
	if w.catchingUp() && len(input) > 0 {
		c.waitIn(w.heartbeat.waiting)
	}
	if w.paces && c.head == nil {
		w.loop.NotePeriod(w.loop.Elapsed() - c.lastActive)
	}
	widest := 0
	for consumed < len(input) && c.waiting == notWaiting && c.mayDispatch() {
		args, size, err := c.parser.Parse(input[consumed:], w.args)
		w.args, widest = args, max(widest, len(args))
		if err != nil {
			c.pool.Stats.ClientErrors++
			c.front.errors.Count([]byte("ERR "))
			c.enqueue().complete(outcome.Errorf("ERR %v", err))
			c.quit()
			break
		}
		if size == 0 {
			c.conn.Expect(c.parser.Awaited())
			break
		}
		if len(args) > 0 {
			c.moreInput = consumed+size < len(input)
			encoded := input[consumed : consumed+size]
			if !c.parser.Canonical() {
				w.encoded = resp.AppendCommand(w.encoded[:0], args...)
				encoded = w.encoded
			}
			if c.dispatch(args, encoded) == deferred {
				break
			}
			if size >= budget.StepBytes {
				countLargeCommand(c, size, len(args))
			}
		}
		consumed += size
	}
	if c.gathered {
		c.gathered = false
		c.subscriber.Send()
	}
	c.dispatching = false
	c.countSession()
	clear(w.args[:min(widest, cap(w.args))]) // Or they would keep the input's buffer alive.
	if w.call.Reset(nil, nil, nil); widest > maxKeptScratchElements {
		w.call = call.Call{}
	}
	w.trimScratch()

	switch {
	case c.quitting:
		consumed = len(input)
	case c.isGuest() && len(input)-consumed+c.conn.Unsent() > maxGuestBytes:
		c.drop("it has not logged in, and does not read its replies")
	case len(input)-consumed > resp.MaxRequestBytes:
		c.drop("it has sent more than 1 GB that cannot be executed yet")
	}
	c.closeIfFinished()
	return consumed
}

func (c *client) mayDispatch() bool {
	switch {
	case c.quitting:
	case c.leaving && c.portable():
		c.wait(waitRelease)
	case c.barred:
		c.wait(waitBarrier)
	case c.unanswered >= c.window, c.unanswered >= fairWindow && c.front.mustShare():
		c.resumeAt = min(c.window, c.unanswered) / 2
		c.wait(waitWindow)
	case c.conn.Unsent() >= pauseOutputBytes:
		c.waiting = waitOutput
		c.conn.NotifyDrain()
	default:
		return true
	}
	return false
}

// wait leaves the current command in the input until Resume.
func (c *client) wait(reason waitReason) verdict {
	c.waiting = reason
	c.conn.Pause()
	return deferred
}

// waitIn is wait until the set is resumed.
func (c *client) waitIn(set link.Waiters) verdict {
	set[c], c.stalledOn = struct{}{}, set
	return c.wait(waitRelease)
}

// Resume has the input offered again. The client counts as waiting until then,
// so that it is not taken for finished.
func (c *client) Resume() {
	c.waiting = waitInput
	c.conn.Resume()
}

// OnDrain goes on dispatching for a client that has caught up with its replies.
func (c *client) OnDrain() {
	if c.waiting == waitOutput {
		c.Resume()
	}
}

// OnEOF answers what the client has sent, as it may still be reading.
func (c *client) OnEOF() {
	c.pool.Stats.ClientEOFs++
	c.finishUp(task.ByHangUp)
	if c.conn.Closed() {
		return
	}
	grace := max(c.front.config.Timeout, c.front.config.BusyTimeout) + hangUpGrace
	var sentBefore int64
	c.hangUpTimer = c.worker.loop.NewTimer(func() {
		// Unsent replies need no bound here: writing them shows whether it is gone.
		if sent := c.conn.Sent(); sent > sentBefore || c.conn.Unsent() > 0 || c.front.isDelayed(c) {
			sentBefore = sent
			c.hangUpTimer.Reset(grace)
			return
		}
		c.conn.Close()
	})
	c.hangUpTimer.Reset(grace)
}

// finishUp closes the client once the commands received so far are answered.
func (c *client) finishUp(cause task.Interruption) {
	c.finishing = true
	c.task.Interrupt(cause)
	c.closeIfFinished()
}

// quit is finishUp without the commands that follow the current one.
func (c *client) quit() { c.quitting, c.finishing = true, true }

func (c *client) closeIfFinished() {
	if c.finishing && c.head == nil && c.waiting == notWaiting && !c.dispatching && !c.conn.Closed() {
		c.conn.CloseAfterFlush()
	}
}

// drop disconnects a client that has passed a limit.
func (c *client) drop(reason string) {
	if !c.conn.Closed() {
		c.pool.Stats.ClientErrors++
		c.pool.Logger.Warn("disconnected a client: "+reason, "client", c.conn.RemoteAddr())
	}
	c.quit()
	c.conn.Close()
}

// OnClose forgets the client. Its requests stay on their links, whose order
// depends on them, and their replies are dropped.
func (c *client) OnClose(cause error) {
	f := c.front
	if cause != nil && !errors.Is(cause, eventloop.ErrHungUp) {
		f.pool.Stats.ClientErrors++
	}
	if c.hangUpTimer != nil {
		c.hangUpTimer.Stop()
	}
	c.abandon()
	if c.task.Interrupt(task.ByHangUp); c.task == nil && c.modes&modeChanging == 0 {
		c.resetSession()
	}
	delete(f.clients, c.id)
	f.countOut(c.peer)
	f.worker.stopIfDrained()
}

// abandon ends the waits of a client whose connection has closed.
func (c *client) abandon() {
	c.quit()
	c.gone = true
	if releaseParked(c); c.head == nil { // Otherwise it pays for the replies that are still to come.
		c.Memory().Close()
	}
	delete(c.stalledOn, c)
	c.turn.End()
	if c.turnTimer != nil {
		c.turnTimer.Stop()
	}
}
