// Package blocking runs the commands that wait: BLPOP and its relatives, XREAD with BLOCK, WAIT
// and those of modules.
//
// A command waits in the proxy, in the [Lines] of its keys. CLIENT TRACKING signals a change, and the
// first in line pops without blocking, on a shared link. So the proxy decides when a key is touched:
// racing pops take no extra element, and no wait is in doubt when a primary is lost.
//
// A command blocks on a private link instead if its pool is one server, whose own order is exact, or if
// signals cannot serve it: the shard denies tracking, or only the shard knows what it waits for.
//
// The functions here need a task with Blocked set, and return the zero reply if it is
// interrupted or its time is up before there is a result.
package blocking

import (
	"cmp"
	"time"

	"keyway/internal/base/descriptors"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// Waits is one loop's blocked commands.
type Waits struct {
	lines   *Lines
	signals pool.PerShard[shardSignals]
}

// NewWaits returns an empty set. All loops of a process have the same lines.
func NewWaits(lines *Lines) *Waits {
	return &Waits{lines: lines, signals: pool.PerShard[shardSignals]{}}
}

// Run runs the task's command. apart tries it once over keys that may not share it, and is nil if
// nothing may. After an interruption for a hand-over, the task's command has the time that is left.
func (ws *Waits) Run(t *task.Task, apart task.Func) (reply outcome.Reply) {
	cmd, p := t.Cmd, t.Pool()
	// A bad timeout need not be refused here: the shard does, at the first try.
	timeout := parseTimeout(cmd.Args[cmd.TimeoutIndex()], timeoutUnit(cmd))
	deadline := p.Loop.Elapsed() + timeout
	for again, scarce := true, false; again; {
		refusal, granted := awaitAccess(t)
		if !granted {
			reply = refusal
		} else if cmd, reply = pinStreamIDs(t, cmd); reply.IsError() {
			return reply
		} else if owner := p.CommonOwner(cmd); owner == nil || ws.waitsInLine(p, owner, cmd, scarce) {
			var possible bool
			reply, possible = ws.waitInLine(t, cmd, deadline, apart)
			again = !possible
		} else {
			if reply = Try(t, owner, cmd); reply.IsNull() {
				reply = WaitOnShard(t, owner, cmd, timeout)
			}
			again = t.Blocked.Interruption == task.ByHold
			if scarce = reply.Failure.Because(descriptors.ErrScarce); scarce && ws.waitsInLine(p, owner, cmd, scarce) {
				reply, again = outcome.Reply{}, true
			}
		}
		if reply.Raw != nil {
			return reply
		}
		if again = again && granted; timeout != pool.Forever {
			timeout = max(deadline-p.Loop.Elapsed(), time.Millisecond)
			cmd = withTimeout(cmd, timeout)
		}
	}
	t.Cmd = cmd
	return outcome.Reply{}
}

// waitsInLine chooses the way of waiting. scarce means that there is no descriptor for a private link.
func (ws *Waits) waitsInLine(p *pool.Pool, owner *pool.Shard, cmd *call.Call, scarce bool) bool {
	alone := len(p.Shards) == 1 && len(owner.Pool.Shards) == 1 && !owner.FailsOver
	return (!alone || scarce) && !ws.deniesTracking(owner) && (cmd.Spec != xreadgroup || !streamOptionsOf(cmd).claims)
}

// awaitAccess is where a command asks whether it may touch its keys now, and waits until it may.
// The answer holds until the task next waits. Without access there is a refusal, unless the
// command has been interrupted for good.
func awaitAccess(t *task.Task) (refusal outcome.Reply, granted bool) {
	for {
		if refusal, granted = awaitHold(t); !granted {
			return refusal, false
		}
		switch passed, err := t.Gate.Await(t); {
		case err != nil:
			return outcome.Error(err), false
		case passed && t.Pool().HoldOn(t.Cmd) == nil:
			return refusal, true
		case !passed && t.Blocked.Interruption != task.ByHold:
			return refusal, false
		}
	}
}

func awaitHold(t *task.Task) (refusal outcome.Reply, granted bool) {
	var hold *pool.Hold
	waited := false
	rest(t, func() bool {
		hold = t.Pool().HoldOn(t.Cmd)
		waited = waited || hold != nil
		return hold == nil || hold.Overdue || ended(t)
	})
	if t.Blocked.Interruption == task.ByHold {
		t.Blocked.Interruption = task.NotInterrupted
	}
	if hold != nil && hold.Overdue && !ended(t) {
		return outcome.Error(pool.ErrHeldTooLong), false
	}
	return refusal, hold == nil && (!waited || !ended(t))
}

// rest is [task.Task.Await] for a task with nothing under way, which neither a hold nor a claim need wait for.
func rest(t *task.Task, done func() bool) bool {
	t.Gate.Leave(t)
	t.Blocked.Parked = true
	defer func() { t.Blocked.Parked = false }()
	return t.Await(done)
}

// ended reports whether the command has been interrupted for good.
func ended(t *task.Task) bool { return t.Blocked.Interruption > task.ByHold }

// isPassing reports whether a shard refuses everything for now.
func isPassing(reply outcome.Reply) bool { return reply.HasCode("BUSY ") || reply.HasCode("LOADING ") }

// Try runs a command without blocking: in its plain form, or else inside a transaction, where none
// blocks. It keeps off a tracking client's own links, where EXEC would end a WATCH. Any task may call it.
func Try(t *task.Task, s *pool.Shard, cmd *call.Call) outcome.Reply {
	if cmd.Spec.Route != command.RouteBlocking {
		return t.Exchange(t.LinkTo(s), cmd)
	}
	if plain, named := plainForm(cmd); named {
		return withKey(cmd.Args[1], t.Exchange(t.SharedLinkTo(s), plain))
	} else if plain != nil {
		return t.Exchange(t.SharedLinkTo(s), plain)
	}
	reply := t.Exchange(t.SharedLinkTo(s), call.Transaction(cmd))
	if refusal, aborted := reply.Aborted(); aborted && isPassing(refusal) {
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

// pinStreamIDs replaces XREAD's $ by each stream's last entry, so that trying
// again misses nothing that was added in between.
func pinStreamIDs(t *task.Task, cmd *call.Call) (pinned *call.Call, failure outcome.Reply) {
	if cmd.Spec != xread {
		return cmd, failure
	}
	keys, words := cmd.KeyIndexes(), cmd.Words()
	var ids []int
	for _, index := range keys {
		if id := index + len(keys); command.Is(cmd.Args[id], "$") {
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
