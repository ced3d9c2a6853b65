// Package blocking runs the commands that wait: BLPOP and its relatives, XREAD with BLOCK, WAIT
// and those of modules.
//
// A command is first tried without blocking on a shared link, so a busy queue needs no link of
// its own. It then waits on a private link. If its keys are on several shards, or its shard
// fails over, it instead waits for CLIENT TRACKING to signal a change, and tries again.
//
// The functions here need a task with Blocked set, and return the zero reply if it is
// interrupted or its time is up before there is a result.
package blocking

import (
	"cmp"
	"math"
	"strconv"
	"time"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// Waits is one loop's blocked commands.
type Waits struct{ signals pool.PerShard[signals] }

// NewWaits returns an empty set.
func NewWaits() *Waits { return &Waits{signals: pool.PerShard[signals]{}} }

// Run runs the task's command. apart tries it once over keys that may not share it, and is nil if
// nothing may. After an interruption for a hand-over, the task's command has the time that is left.
func (w *Waits) Run(t *task.Task, apart task.Func) (reply outcome.Reply) {
	cmd, p := t.Cmd, t.Pool()
	// A bad timeout need not be refused here: the shard does, at the first try.
	timeout := parseTimeout(cmd.Args[cmd.TimeoutIndex()], timeoutUnit(cmd))
	deadline := p.Loop.Elapsed() + timeout
	shorten := func() {
		if timeout != pool.Forever {
			timeout = max(deadline-p.Loop.Elapsed(), time.Millisecond)
			cmd = withTimeout(cmd, timeout)
		}
	}
	for {
		if p.HoldOn(cmd) != nil || t.Blocked.Interruption == task.ByHold {
			if released := awaitRelease(t); t.Interrupted() {
				break
			} else if !released {
				return outcome.Error(pool.ErrHeldTooLong)
			}
			shorten()
		}
		if cmd, reply = pinStreamIDs(t, cmd); reply.IsError() {
			return reply
		}
		switch owner := p.CommonOwner(cmd); {
		case owner == nil && apart == nil: // A move has parted the keys.
			return outcome.Error(pool.ErrKeysApart)
		case owner == nil:
			reply = w.waitForSignals(t, cmd, deadline, apart)
		case owner.FailsOver: // Nobody can tell whether a wait on a primary that is lost has taken something.
			reply = w.waitForSignals(t, cmd, deadline, func(t *task.Task, cmd *call.Call) outcome.Reply { return Try(t, p.CommonOwner(cmd), cmd) })
		default:
			if reply = Try(t, owner, cmd); reply.IsNull() {
				reply = WaitOnShard(t, owner, cmd, timeout)
			}
		}
		if reply.Raw != nil {
			return reply
		}
		if t.Blocked.Interruption != task.ByHold {
			break
		}
	}
	shorten()
	t.Cmd = cmd
	return outcome.Reply{}
}

// awaitRelease waits for the hold on the task's keys to end, unless that takes
// too long or the command is interrupted for good.
func awaitRelease(t *task.Task) (released bool) {
	t.Blocked.Parked = true
	t.Await(func() bool {
		hold := t.Pool().HoldOn(t.Cmd)
		released = hold == nil
		return released || hold.Overdue || t.Blocked.Interruption > task.ByHold
	})
	t.Blocked.Parked = false
	if t.Blocked.Interruption == task.ByHold {
		t.Blocked.Interruption = task.NotInterrupted
	}
	return released
}

// Try runs a command without blocking, by the fact that none blocks inside a transaction. It
// keeps off a tracking client's own links, where EXEC would end a WATCH. Any task may call it.
func Try(t *task.Task, s *pool.Shard, cmd *call.Call) outcome.Reply {
	if cmd.Spec.Route != command.RouteBlocking {
		return t.Exchange(t.LinkTo(s), cmd)
	}
	reply := t.Exchange(t.SharedLinkTo(s), call.Transaction(cmd))
	if refusal, aborted := reply.Aborted(); aborted && (refusal.HasCode("BUSY") || refusal.HasCode("LOADING")) {
		return refusal
	} else if aborted {
		// The shard denies transactions, or is full, and pops are what can empty it.
		// If it is the command that it refuses, it says so again.
		l := s.Borrow(t.State())
		defer l.Return()
		l.BlockFor(time.Second)
		if cmd.Blocks() {
			cmd = withTimeout(cmd, time.Millisecond)
		}
		return t.Exchange(l, cmd)
	}
	if resp.Kind(reply.Raw[0]) == resp.KindArray && !reply.IsNull() {
		_, reply.Raw = resp.Header(reply.Raw)
	}
	return reply
}

var xread = command.Named("xread")

// pinStreamIDs replaces XREAD's $ by each stream's last entry, so that trying
// again misses nothing that was added in between.
func pinStreamIDs(t *task.Task, cmd *call.Call) (pinned *call.Call, failure outcome.Reply) {
	if cmd.Spec != xread {
		return cmd, failure
	}
	keys, words := cmd.KeyIndexes(), cmd.Words()
	var ids []int
	for _, index := range keys {
		if id := index + len(keys); words[id] == "$" {
			ids = append(ids, id)
			t.Send(t.Pool().Owner(cmd.Args[index]), "XREVRANGE", words[index], "+", "-", "COUNT", "1")
		}
	}
	for i, last := range t.Collect() {
		switch {
		case last.Failure.Unanswered():
			return cmd, last.Reply()
		case last.Succeeded(): // Or else XREAD will give the same error.
			words[ids[i]] = cmp.Or(last.At(0).At(0).String(), "0-0")
		}
	}
	return call.New(words...), failure
}

func timeoutUnit(cmd *call.Call) time.Duration {
	if cmd.Spec.Group == "stream" {
		return time.Millisecond
	}
	return time.Second
}

func withTimeout(cmd *call.Call, timeout time.Duration) *call.Call {
	words, units := cmd.Words(), float64(timeout.Truncate(time.Millisecond))/float64(timeoutUnit(cmd))
	words[cmd.TimeoutIndex()] = strconv.FormatFloat(units, 'f', -1, 64)
	return call.New(words...)
}

func parseTimeout(text []byte, unit time.Duration) time.Duration {
	count, _ := strconv.ParseFloat(string(text), 64)
	if timeout := math.Ceil(count * float64(unit)); timeout > 0 && timeout < float64(pool.Forever) {
		return time.Duration(timeout)
	}
	return pool.Forever
}
