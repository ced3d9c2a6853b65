// Package pause is the state of CLIENT PAUSE: which of a pool's commands must wait, and until when.
//
// The shards know nothing of it. A paused shard would look dead to timeouts, failover and moves.
package pause

import (
	"math"
	"sync/atomic"
	"time"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/pool"
)

// Period is a pause. It is immutable.
type Period struct {
	// Until is on the process's clock.
	Until      time.Duration
	OnlyWrites bool
}

// Parse reads CLIENT PAUSE, which has come at a time of the process's clock.
func Parse(cmd *call.Call, now time.Duration) (p Period, err error) {
	switch args := cmd.Args; {
	case len(args) > 4:
		return p, command.BadSubcommand(cmd.Spec, args)
	case len(args) == 3 || command.Is(args[3], "all"):
	case command.Is(args[3], "write"):
		p.OnlyWrites = true
	default:
		return p, resp.ServerError("ERR CLIENT PAUSE mode must be WRITE or ALL")
	}
	switch millis, ok := resp.ParseInt(cmd.Args[2]); {
	case !ok:
		return p, resp.ServerError("ERR timeout is not an integer or out of range")
	case millis < 0:
		return p, resp.ServerError("ERR timeout is negative")
	case millis > math.MaxInt64-time.Now().UnixMilli():
		return p, resp.ServerError("ERR timeout is out of range")
	default:
		p.Until = now + time.Duration(min(millis, pool.Forever.Milliseconds()))*time.Millisecond
		return p, nil
	}
}

// Holds reports whether a command must wait.
func (p *Period) Holds(cmd *call.Call) bool { return !p.OnlyWrites || MayReplicate(cmd) }

var pfcount = command.Named("pfcount")

// MayReplicate is what WRITE means to Redis: a command that could add to the replication stream.
func MayReplicate(cmd *call.Call) bool {
	for each := range cmd.Commands() {
		spec := each.Spec
		if spec.Flags.Has(command.Write) || call.IsOpaque(spec) && !spec.Flags.Has(command.ReadOnly) ||
			spec == pfcount || spec.Name == "publish" || spec.Name == "spublish" {
			return true
		}
	}
	return false
}

// State is shared by all loops. The zero value is no pause.
type State struct{ period atomic.Pointer[Period] }

// MayBeOn is all that a command asks while there is no pause.
func (s *State) MayBeOn() bool { return s.period.Load() != nil }

// At returns the pause that is on at a time, or nil.
func (s *State) At(now time.Duration) *Period {
	p := s.period.Load()
	if p != nil && p.Until <= now {
		s.period.CompareAndSwap(p, nil)
		return nil
	}
	return p
}

// Begin makes the present pause neither shorter nor narrower.
func (s *State) Begin(asked Period, now time.Duration) {
	for {
		next, present := asked, s.At(now)
		if present != nil {
			next = Period{max(asked.Until, present.Until), asked.OnlyWrites && present.OnlyWrites}
		}
		if s.period.CompareAndSwap(present, &next) {
			return
		}
	}
}

// End is CLIENT UNPAUSE. Each loop must then resume the clients that wait.
func (s *State) End() { s.period.Store(nil) }
