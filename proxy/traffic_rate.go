package proxy

import (
	"time"

	"keyway/conf"
	"keyway/internal/eventloop"
	"keyway/internal/shape"
)

// LimitUsage is a rate limit in force, with the requests that it has held back.
type LimitUsage = shape.Usage

// SetLimits puts limits in force beside a pool's configured ones, in place of those of
// an earlier call. One with the name of a configured limit overrides it. Like
// [Server.Stats], it waits for the loops.
func (s *Server) SetLimits(poolName string, limits []conf.Limit) error {
	shared, err := s.pool(poolName)
	if err != nil {
		return err
	}
	shared.imposing.Lock()
	defer shared.imposing.Unlock()
	previous := shared.imposedLimits.Load()
	next, err := shape.NewLimits(limits, previous, time.Now())
	if err != nil || next == previous {
		return err
	}
	shared.imposedLimits.Store(next)
	s.onEveryLoop(shared.index, (*pool).applyLimits)
	return nil
}

func (p *pool) applyLimits() {
	var lastsFor time.Duration
	p.limitsTimer.Stop()
	if p.limits, lastsFor = shape.Merge(p.configuredLimits, p.imposedLimits.Load(), time.Now()); lastsFor > 0 {
		p.limitsTimer.Reset(lastsFor)
	}
	resumeAll(p.delayed) // Their limit may have been lifted.
}

// limitState is a client's part in rate limits.
type limitState struct {
	// ticket is paid from when the next command has been charged until it is accepted.
	ticket    shape.Ticket
	turnTimer *eventloop.Timer // made on first use
	// queuedBill names who pays for the results of the open transaction.
	queuedBill shape.Bill
}

// routeLimited is queueOrRoute for a pool with rate limits.
func (c *client) routeLimited(cmd call) verdict {
	p := c.pool
	request := shape.Request{
		User: c.userName(), Client: c.peer, Spec: cmd.spec, Args: cmd.args, Keys: c.keyIndexes(cmd),
		Bytes: len(cmd.encoded), Essential: setsUp(cmd.spec),
	}
	switch wait, refusal := p.limits.Admit(&c.ticket, &request, p.worker.loop.Now()); {
	case refusal != "":
		return c.reject(cmd, refusal+outcomeNotApplied)
	case wait > 0 && !p.ending(): // A pool that ends answers what it has read.
		if c.turnTimer == nil {
			c.turnTimer = p.worker.loop.NewTimer(c.takeTurn)
		}
		c.turnTimer.Reset(wait)
		return c.waitIn(p.delayed)
	}
	if cmd.spec.Name == "exec" {
		c.ticket.Inherit(&c.queuedBill)
	}
	return c.queueOrRoute(cmd)
}

func (c *client) isDelayed() bool {
	_, delayed := c.pool.delayed[c]
	return delayed
}

func (c *client) takeTurn() {
	if c.isDelayed() {
		delete(c.pool.delayed, c)
		c.resume()
	}
}

// spendTicket notes who pays for the reply to a command. That of a queued one comes with EXEC.
func (c *client) spendTicket(r *request) {
	if tx := c.transaction; tx != nil && tx.failure == "" && !controlsTransaction(r.spec) {
		c.ticket.Spend(&c.queuedBill)
		return
	}
	if c.ticket.Spend(&r.addTerms().bill); c.transaction == nil {
		c.queuedBill = shape.Bill{}
	}
}
