package pool

import (
	"slices"
	"time"

	"keyway/internal/redis/command"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
)

// ErrHeldTooLong refuses a command instead of keeping it waiting for a hold.
var ErrHeldTooLong = &outcome.Failure{Text: "ERR the key is being moved and the move is taking too long", Effect: outcome.NotApplied}

// Hold is one loop's side of keeping commands back while their keys' owner changes.
type Hold struct {
	Moving func(key []byte) bool
	// Keyless means that writes without keys are kept back too.
	Keyless bool
	// Overdue means that commands are refused instead of kept waiting.
	Overdue bool
	Waiting link.Waiters
}

// BeginHold puts a hold on the pool, until Hold is set to nil.
func (p *Pool) BeginHold(h *Hold) { p.Hold, p.lastHeldAt = h, p.Loop.Elapsed() }

// HeldAt is when the latest hold began.
func (p *Pool) HeldAt() time.Duration { return p.lastHeldAt }

// Drained reports whether the shards have answered all that was sent before the hold.
func (p *Pool) Drained() bool {
	return !slices.ContainsFunc(p.Shards, func(s *Shard) bool { return !s.Drained(p.lastHeldAt) })
}

// HoldOnKey returns the hold that keeps a key's commands back, if any.
func (p *Pool) HoldOnKey(key []byte) *Hold {
	if hold := p.Home(key).Hold; hold != nil && hold.Moving(key) {
		return hold
	}
	return nil
}

// HoldOn returns the hold that keeps a command back, if any.
func (p *Pool) HoldOn(cmd *call.Call) *Hold {
	for each := range cmd.Commands() {
		spec, keys := each.Spec, each.KeyIndexes()
		switch {
		case p.Hold == nil:
		case spec.Route == command.RouteEveryShard && spec.Flags.Has(command.Write|command.ReadOnly), call.HidesKeys(spec), p.ReachesAnyKey(each),
			p.Hold.Keyless && len(keys) == 0 && call.MayWrite(spec) && spec.Route != command.RouteTransaction:
			return p.Hold
		}
		for _, index := range keys {
			if hold := p.HoldOnKey(each.Args[index]); hold != nil {
				return hold
			}
		}
	}
	return nil
}
