package proxy

import (
	"errors"
	"net/netip"
	"time"

	"keyway/hotkey"
	"keyway/internal/eventloop"
	"keyway/internal/resp"
)

// waitReason says why a client's next command stays in its input.
type waitReason uint8

const (
	notWaiting waitReason = iota
	// waitWindow ends when half of the client's unanswered commands are answered.
	waitWindow
	// waitBarrier ends when all of them are.
	waitBarrier
	// waitRelease is ended by what the client waits for: a congested link, a hold or a rate limit.
	waitRelease
	// waitOutput ends when the client has read its replies. Only this wait goes on
	// reading, because most clients write a whole pipeline before they read.
	waitOutput
	// waitInput ends when the input is offered again, later in this round.
	waitInput
)

// client is one client's connection and session.
type client struct {
	pool   *pool
	conn   *eventloop.Conn
	parser resp.RequestParser
	// peer is the zero value on a Unix socket.
	peer netip.Addr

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
	stalledOn map[*client]struct{}
	// barred keeps later commands at the barrier until the queue is empty.
	barred bool

	unflushedReplies int
	batching         bool // on the worker's list

	// finishing means that the client is closed once it has its replies, and
	// quitting that it gets no further command executed.
	finishing, quitting bool
	// leaving means that it is to be handed over to another process.
	leaving     bool
	gone        bool
	hangUpTimer *eventloop.Timer

	limitState
	idle idleState

	pathState
	keyOrder    *keyOrder // made on first use
	hot         hotPaths
	leasedReads map[hotkey.Name]*leasedRead
	// label describes the client in samples, while its name is labelledAs.
	label, labelledAs string

	session
}

// admit returns nil if the loop cannot take the connection.
func (p *pool) admit(socket eventloop.Socket, established bool) *client {
	c := &client{pool: p, window: initialWindow}
	if !c.countAddressIn(socket, established) {
		return nil
	}
	c.id, c.connectedAt = p.worker.server.lastClientID.Add(1), p.worker.loop.Elapsed()
	c.resetSession()
	conn, err := p.worker.loop.Adopt(socket, c)
	if err != nil {
		c.countOut()
		p.acceptFailed(err)
		return nil
	}
	c.conn = conn
	conn.OutlivePeer() // One Redis would have run all that it had read.
	p.clients[c.id] = c
	return c
}

// OnInput dispatches commands until the input ends or one has to wait.
func (c *client) OnInput(input []byte) (consumed int) {
	w := c.pool.worker
	c.waiting, c.dispatching = notWaiting, true
	if w.catchingUp() && len(input) > 0 {
		c.waitIn(w.heartbeat.waiting)
	}
	if w.paces && c.head == nil {
		w.loop.NotePeriod(c.now() - c.lastActive)
	}
	widest := 0
	for consumed < len(input) && c.waiting == notWaiting && c.mayDispatch() {
		args, size, err := c.parser.Parse(input[consumed:], w.args)
		w.args, widest = args, max(widest, len(args))
		if err != nil {
			c.pool.stats.ClientErrors++
			c.enqueueReply(resp.AppendError(nil, "ERR "+err.Error()))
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
		}
		consumed += size
	}
	c.dispatching = false
	clear(w.args[:min(widest, cap(w.args))]) // Or they would keep the input's buffer alive.
	w.trimScratch()

	switch {
	case c.quitting:
		consumed = len(input)
	case c.parser.Guest && len(input)-consumed+c.conn.Unsent() > maxGuestBytes:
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
	case c.unanswered >= c.window, c.unanswered >= fairWindow && c.mustShare():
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

// wait leaves the current command in the input until resume.
func (c *client) wait(reason waitReason) verdict {
	c.waiting = reason
	c.conn.Pause()
	return deferred
}

// waitIn is wait until the set is given to resumeAll.
func (c *client) waitIn(set map[*client]struct{}) verdict {
	set[c], c.stalledOn = struct{}{}, set
	return c.wait(waitRelease)
}

func resumeAll(clients map[*client]struct{}) {
	for c := range clients {
		c.resume()
	}
	clear(clients)
}

// pipelining reports whether other commands are under way beside the one being dispatched.
func (c *client) pipelining() bool { return c.head != nil || c.moreInput }

// resume has the input offered again. The client counts as waiting until then,
// so that it is not taken for finished.
func (c *client) resume() {
	c.waiting = waitInput
	c.conn.Resume()
}

// barrier reports whether all of the client's earlier commands have been
// answered. If not, the current one is dispatched again once they are. A command
// that takes another path than those before it passes the barrier first, and
// sets barred if those after it must not overtake it.
func (c *client) barrier() (passed bool) {
	if c.head != nil {
		c.wait(waitBarrier)
	}
	return c.head == nil
}

// OnDrain goes on dispatching for a client that has caught up with its replies.
func (c *client) OnDrain() {
	if c.waiting == waitOutput {
		c.resume()
	}
}

// OnEOF answers what the client has sent, as it may still be reading.
func (c *client) OnEOF() {
	c.pool.stats.ClientEOFs++
	c.finishUp(interruptedByHangUp)
	if c.conn.Closed() {
		return
	}
	grace := c.pool.config.Timeout + hangUpGrace
	var sentBefore int64
	c.hangUpTimer = c.pool.worker.loop.NewTimer(func() {
		// Unsent replies need no bound here: writing them shows whether it is gone.
		if sent := c.conn.Sent(); sent > sentBefore || c.conn.Unsent() > 0 || c.isDelayed() {
			sentBefore = sent
			c.hangUpTimer.Reset(grace)
			return
		}
		c.conn.Close()
	})
	c.hangUpTimer.Reset(grace)
}

// finishUp closes the client once the commands received so far are answered.
func (c *client) finishUp(cause interruption) {
	c.finishing = true
	c.interrupt(cause)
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
		c.pool.stats.ClientErrors++
		c.pool.logger.Warn("disconnected a client: "+reason, "client", c.conn.RemoteAddr())
	}
	c.quit()
	c.conn.Close()
}

// OnClose forgets the client. Its requests stay on their links, whose order
// depends on them, and their replies are dropped.
func (c *client) OnClose(cause error) {
	p := c.pool
	if cause != nil && !errors.Is(cause, eventloop.ErrHungUp) {
		p.stats.ClientErrors++
	}
	if c.hangUpTimer != nil {
		c.hangUpTimer.Stop()
	}
	if c.turnTimer != nil {
		c.turnTimer.Stop()
	}
	c.quit()
	c.gone = true
	if c.interrupt(interruptedByHangUp); c.task == nil {
		c.resetSession()
	}
	delete(c.stalledOn, c)
	delete(p.clients, c.id)
	c.countOut()
	p.worker.stopIfDrained()
}

func (c *client) now() time.Duration { return c.pool.worker.loop.Elapsed() }
