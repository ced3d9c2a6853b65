package proxy

import (
	"errors"
	"strings"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/blocking"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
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
	spec, fault := command.Resolve(args)
	cmd, before := &c.worker.call, c.modes
	cmd.Reset(spec, args, encoded)
	result := c.admit(cmd, fault)
	if before != 0 && result == taken {
		c.expireModes(cmd, before)
	}
	return result
}

// admit takes a command through every stage that may refuse it, delay it or answer it, in
// order, and then routes it. A stage that is not in use costs one branch.
func (c *client) admit(cmd *call.Call, fault error) verdict {
	w, f := c.worker, c.front

	// The command must exist, in the table or in a module of the shards.
	if fault != nil {
		if errors.Is(fault, command.ErrUnknown) && !c.isGuest() {
			var waiting link.Waiters
			if cmd.Spec, waiting, fault = f.modules.resolve(c.pool, cmd.Args); waiting != nil {
				return c.waitIn(waiting)
			}
		}
		if fault != nil {
			return c.reject(cmd, fault)
		}
	}

	// The client's login, its user's rules, the pool's restrictions and its subscriptions must allow it.
	if c.modes != 0 {
		if c.modes&modeChanging != 0 && !call.Has(cmd.Spec, call.Subscribes) {
			return c.wait(waitBarrier)
		}
		if c.transaction != nil && cmd.Spec == call.Exec {
			cmd.Queued = c.transaction.Commands
		}
		if refusal := checkAccess(c, cmd); refusal != nil {
			return c.reject(cmd, refusal)
		}
	}

	// CLIENT PAUSE must not keep it back.
	if f.pause.MayBeOn() && keepPaused(c, cmd) {
		return deferred
	}

	// It must have its turn under the rate limits.
	if f.limits != nil {
		if delayed, refusal := charge(c, cmd); refusal != nil {
			return c.reject(cmd, refusal)
		} else if delayed {
			return c.waitIn(f.delayed)
		}
	}

	// In a transaction it is only queued. EXEC takes the stages below for all that is.
	if c.transaction != nil && !call.Has(cmd.Spec, call.ControlsTransaction) {
		return queue(c, cmd)
	}

	// Its keys must not be held. A blocking command waits for that in its task, where a hang-up ends it.
	if w.holds > 0 && !cmd.Blocks() {
		if hold := c.pool.HoldOn(cmd); hold != nil && hold.Overdue {
			return c.reject(cmd, pool.ErrHeldTooLong)
		} else if hold != nil {
			return c.waitIn(hold.Waiting)
		}
	}

	// It must not see or take what blocked clients are about to be given.
	if blocking.MayYield(cmd.Spec) && !c.yielded {
		if ahead := w.server.lines.Ahead(c.pool, c.state.Database, cmd); ahead != nil && c.head != nil {
			return c.wait(waitBarrier) // An earlier command may be what serves them.
		} else if ahead != nil {
			c.yielded = true
			return c.waitIn(w.server.lines.Yield(w.loop, ahead))
		}
	}

	// Its keys must not be claimed by a transaction across shards.
	if w.gates.Busy() {
		if result, stopped := passGate(c, cmd); stopped {
			return result
		}
	}

	// It must not overtake the client's earlier commands, in a cluster or by taking another link.
	if w.hasCluster && !c.keyOrder.Admit(c.pool, cmd, c.head == nil) || w.choosesPaths && !choosePath(c, cmd) {
		return c.wait(waitBarrier)
	}

	// Its shards must not be overloaded.
	if w.sheds {
		if refusal := shed(c, cmd); refusal != nil {
			return c.reject(cmd, refusal)
		}
	}

	// A leased or hot key may be read in another way, and a write to one has effects in the proxy.
	if len(f.config.Protections) > 0 || w.hot.Active() || c.hot != nil {
		result := routeWithEffects(c, cmd)
		w.effects.reset()
		return result
	}
	return c.route(cmd)
}

// reject refuses a command before it runs, which dooms an open transaction.
func (c *client) reject(cmd *call.Call, refusal error) verdict {
	reply := outcome.Error(refusal)
	if cmd.Spec == call.Exec {
		c.discardTransaction()
		cmd.Queued, reply.Raw = nil, outcome.Abort(resp.AppendError(nil, strings.TrimPrefix(refusal.Error(), "ERR ")))
	} else if c.transaction != nil {
		c.transaction.Doom()
	}
	r := c.accept(cmd)
	c.front.commands[r.Spec.ID].Rejected++
	r.complete(reply)
	return taken
}

// accept counts a command and reserves its reply. From here on it cannot be deferred.
func (c *client) accept(cmd *call.Call) *request {
	if cmd.Spec == nil {
		cmd.Spec = command.ByID(command.Other)
	}
	f, r := c.front, c.enqueue()
	r.Spec, r.muted = cmd.Spec, c.modes&(modeMuted|modeSkipping) != 0
	r.excerptSize = uint8(copy(r.excerpt[:], cmd.Encoded))
	c.lastCommand, c.lastActive, c.yielded = cmd.Spec, r.Started, false
	f.commands[cmd.Spec.ID].CountRequest(len(cmd.Encoded))
	if effects := &c.worker.effects; len(effects.written)+len(effects.filled) > 0 {
		r.beginEffects(effects)
	}
	if c.ticket.Paid() {
		r.spendTicket()
	}
	if c.mayDegrade(cmd) {
		r.prepareMiss(cmd)
	}
	if f.hot.Due() {
		r.sample(cmd)
	}
	if f.monitors.Any() && !c.isGuest() {
		f.monitors.Show(c, c.address(), cmd)
	}
	if f.feed != nil {
		r.copyForMirror(cmd)
	}
	return r
}
