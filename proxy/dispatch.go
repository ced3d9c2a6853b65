package proxy

import (
	"errors"

	"keyway/internal/command"
	"keyway/internal/resp"
)

// verdict says whether a command has been taken from the client's input.
type verdict bool

const (
	taken verdict = true
	// deferred leaves the command in the input, to be dispatched from the start
	// when the client resumes. Nothing may have been done for it.
	deferred verdict = false
)

// dispatch takes one command from the client.
func (c *client) dispatch(args [][]byte, encoded []byte) verdict {
	spec, err := command.Resolve(args)
	cmd := call{spec: spec, args: args, encoded: encoded}
	if err == nil && c.modes == 0 && !c.parser.Guest && c.pool.limits == nil {
		return c.route(cmd)
	}

	if errors.Is(err, command.ErrUnknown) && !c.parser.Guest {
		var known bool
		if cmd.spec, known, err = c.resolveModuleCommand(args); !known {
			return deferred
		}
	}
	before := c.modes
	result := c.routeInMode(cmd, err)
	if result == taken {
		c.expireModes(cmd, before)
	}
	return result
}

// routeInMode is route for a faulty command, a client in some special state, or a pool with rate limits.
func (c *client) routeInMode(cmd call, fault error) verdict {
	switch {
	case fault != nil:
		return c.reject(cmd, fault.Error())
	case c.parser.Guest && !cmd.spec.Flags.Has(command.NoAuth):
		return c.reject(cmd, command.ErrNoAuth.Error())
	case c.modes&modeRestricted != 0:
		if denial := c.denial(cmd); denial != "" {
			c.pool.stats.Denied++
			return c.reject(cmd, denial)
		}
	}
	switch {
	case c.modes&modeSubscribed != 0 && c.lane.protocol == resp.RESP2 && !allowedWhileSubscribed(cmd.spec):
		return c.reject(cmd, "ERR Can't execute '"+cmd.spec.Name+
			"': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context")
	case c.pool.limits != nil:
		return c.routeLimited(cmd)
	}
	return c.queueOrRoute(cmd)
}

func (c *client) queueOrRoute(cmd call) verdict {
	if c.modes&modeQueueing != 0 && !controlsTransaction(cmd.spec) {
		return c.queue(cmd)
	}
	return c.route(cmd)
}

// route sends a command down its path, unless a hold keeps it back or it is shed.
func (c *client) route(cmd call) (result verdict) {
	w := c.pool.worker
	if len(w.holds) > 0 {
		// A blocking command waits for a hold in its task, where a hang-up ends it.
		if hold := c.holdOn(cmd); hold != nil && !mayBlock(cmd) {
			return hold.keep(c, cmd)
		}
	}
	if w.hasCluster && !c.keepsKeyOrder(cmd) || w.choosesPaths && !c.choosePath(cmd) {
		return deferred
	}
	if w.sheds {
		if spared := c.shedBy(cmd); spared != nil {
			return c.shed(cmd, spared)
		}
	}
	switch {
	case len(c.pool.config.Guards) > 0:
		result = c.routeGuarded(cmd)
	case w.hot != nil || c.hot.set != nil:
		result = c.routeByHeat(cmd, nil)
	default:
		return c.routeByTable(cmd)
	}
	w.effects.reset()
	return result
}

func (c *client) routeByTable(cmd call) verdict {
	spec := cmd.spec
	if dispatch := c.pool.worker.server.handlers[spec.ID].dispatch; dispatch != nil {
		return dispatch(c, cmd)
	}
	switch spec.Route {
	case command.RouteKeys:
		if spec.SingleKey() {
			return c.forward(c.pool.owner(cmd.args[1]), cmd)
		}
		return c.forwardTogether(cmd)
	case command.RouteFanOut:
		return c.fanOut(cmd)
	case command.RouteBlocking:
		return c.block(cmd)
	default:
		return c.refuse(cmd, errorRefused(spec))
	}
}

// keyIndexes returns the positions of the command's keys, in scratch space.
func (c *client) keyIndexes(cmd call) []int {
	w := c.pool.worker
	w.keys = cmd.spec.KeyIndexes(w.keys[:0], cmd.args)
	return w.keys
}

// commonOwner returns the shard of some of a command's arguments, or nil if
// those keys may not share a command. One without keys is malformed or runs anywhere.
func (p *pool) commonOwner(args [][]byte, keys []int) *shard {
	if len(keys) == 0 {
		return p.anyShard()
	}
	first := args[keys[0]]
	for _, index := range keys[1:] {
		if !p.together(first, args[index]) {
			return nil
		}
	}
	return p.owner(first)
}

func (c *client) commonOwner(cmd call) *shard { return c.pool.commonOwner(cmd.args, c.keyIndexes(cmd)) }

// forwardTogether forwards a command whose keys share a shard, and computes one
// whose keys do not, if that can be done.
func (c *client) forwardTogether(cmd call) verdict {
	if hidesKeys(cmd.spec) {
		return c.startTask(cmd, (*task).forwardByShardsKeys)
	}
	if owner := c.commonOwner(cmd); owner != nil {
		return c.forward(owner, cmd)
	}
	apart, refusal := c.wayApart(cmd)
	if apart == nil {
		return c.refuse(cmd, refusal)
	}
	return c.startTask(cmd, apart)
}

// wayApart returns what computes a command whose keys may not share it, or why nothing may.
func (c *client) wayApart(cmd call) (run func(*task, call) []byte, refusal string) {
	switch h := &c.pool.worker.server.handlers[cmd.spec.ID]; {
	case h.apart == nil:
		return nil, errorKeysApart
	case h.apartWrites && !c.pool.config.CrossShardWrites:
		return nil, errorWriteApart
	default:
		return h.apart, ""
	}
}

// forward passes a command to a shard as it is, and the reply back as it is.
func (c *client) forward(s *shard, cmd call) verdict {
	l := c.linkTo(s)
	if l.congested() {
		return l.stall(c)
	}
	r := c.accept(cmd)
	r.writes, r.confirms = mayWrite(cmd.spec), c.confirms
	l.send(r, cmd.encoded)
	return taken
}

// linkTo returns the link that the client's plain commands take to a shard.
func (c *client) linkTo(s *shard) *link {
	if c.tracker != nil {
		return c.tracker.linkTo(s)
	}
	return c.sharedLinkTo(s)
}

// accept counts a command and reserves its reply.
func (c *client) accept(cmd call) *request {
	if cmd.spec == nil {
		cmd.spec = command.ByID(command.Other)
	}
	r := c.enqueue()
	r.spec, r.muted = cmd.spec, c.modes&(modeMuted|modeSkipping) != 0
	r.excerptSize = uint8(copy(r.excerpt[:], cmd.encoded))
	c.lastCommand, c.lastActive = cmd.spec, r.started
	c.pool.commands[cmd.spec.ID].countRequest(len(cmd.encoded))
	if effects := &c.pool.worker.effects; len(effects.written)+len(effects.filled) > 0 {
		r.beginEffects(effects)
	}
	if c.ticket.Paid() {
		c.spendTicket(r)
	}
	if c.mayDegrade(cmd) {
		c.prepareMiss(r, cmd)
	}
	if c.pool.sampler.Due() {
		c.sample(r, cmd)
	}
	if monitors := c.pool.monitors.clients.Load(); monitors != nil {
		c.showTo(*monitors, cmd)
	}
	if c.pool.mirroring {
		c.mirror(r, cmd)
	}
	return r
}

// answer replies to a command without a shard, in its turn.
func (c *client) answer(cmd call, reply []byte) verdict {
	c.accept(cmd).complete(reply)
	return taken
}

func (c *client) refuse(cmd call, text string) verdict { return c.answer(cmd, errorReply(text)) }
