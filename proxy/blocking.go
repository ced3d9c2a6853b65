package proxy

import (
	"bytes"
	"time"

	"keyway/internal/command"
	"keyway/internal/resp"
)

// interruption is why a blocked command stops waiting. Of two, the greater counts.
type interruption uint8

const (
	notInterrupted interruption = iota
	// interruptedByHold is the only one after which the command waits again.
	interruptedByHold
	// interruptedByHandOver has it wait in another process.
	interruptedByHandOver
	interruptedByTimeout
	interruptedByUnblock // CLIENT UNBLOCK ... ERROR
	interruptedByStop
	interruptedByHangUp
)

// blockedState belongs to a task that may wait without limit.
type blockedState struct {
	interruption interruption
	// resting means that the task will change nothing unless a key of its own does.
	resting bool
	// parked means that it waits for a hold to end.
	parked bool
	// signals is set while it waits for its keys to change.
	signals *signalWait
}

// interrupt ends the wait of the client's command, if that is a blocking one.
func (c *client) interrupt(cause interruption) (wasBlocked bool) {
	t := c.task
	if t == nil || t.blocked == nil {
		return false
	}
	t.blocked.interruption = max(t.blocked.interruption, cause)
	t.wake()
	return true
}

// restsDuring reports whether a hold need not wait for the task.
func (t *task) restsDuring(h *poolHold) bool {
	return t.blocked != nil && (t.blocked.parked || t.blocked.resting && t.holdOn(t.cmd) != h)
}

func (t *task) beginBlocking() {
	t.blocked, t.yieldsToPushes = &blockedState{}, true
	switch {
	case t.conn.InputEnded():
		t.blocked.interruption = interruptedByHangUp
	case t.pool.ending():
		t.blocked.interruption = interruptedByStop
	}
}

func (t *task) interrupted() bool { return t.blocked.interruption != notInterrupted }

// mayBlock reports whether a call waits, if need be, for a time that it names.
func mayBlock(cmd call) bool { return cmd.spec.Route == command.RouteBlocking && timeoutIndex(cmd) > 0 }

func (c *client) block(cmd call) verdict {
	if !mayBlock(cmd) && cmd.spec.ID != command.Other { // XREAD without BLOCK
		return c.forwardTogether(cmd)
	}
	if c.commonOwner(cmd) == nil {
		if apart, refusal := c.wayApart(cmd); apart == nil {
			return c.refuse(cmd, refusal)
		}
	}
	if cmd.spec.ID == command.Other {
		return c.startTask(cmd, (*task).runModuleBlocking)
	}
	return c.startTask(cmd, (*task).runBlocking)
}

// runModuleBlocking cannot know where the timeout is, or whether trying twice is safe.
func (t *task) runModuleBlocking(cmd call) []byte {
	t.beginBlocking()
	owner, refusal := t.moduleOwner(cmd)
	if owner == nil {
		return refusal
	}
	if reply := t.waitOnShard(owner, cmd.words(), forever); reply != nil {
		return reply
	}
	return t.endWithoutResult()
}

// runBlocking first tries the command without blocking, so that a busy queue
// needs no link of its own and a client that has already hung up still gets
// what one Redis would have sent it. Only then does it wait.
func (t *task) runBlocking(cmd call) []byte {
	t.beginBlocking()
	timeout := blockingTimeout(cmd)
	deadline := t.now() + timeout
	shorten := func() {
		if timeout != forever {
			timeout = max(deadline-t.now(), time.Millisecond)
			cmd = callOf(replaceTimeout(cmd, timeout))
		}
	}
	end := func() []byte {
		if t.blocked.interruption != interruptedByHandOver {
			return t.endWithoutResult()
		}
		shorten()
		t.postpone(cmd)
		return nil
	}
	for {
		if t.holdOn(cmd) != nil || t.blocked.interruption == interruptedByHold {
			if released := t.awaitRelease(); t.interrupted() {
				return end()
			} else if !released {
				return errorReply(errorHeldTooLong)
			}
			shorten()
		}
		if failure := t.pinStreamIDs(&cmd); failure != nil {
			return failure
		}
		var reply []byte
		if owner := t.commonOwner(cmd); owner == nil {
			reply = t.waitAcrossShards(cmd, deadline)
		} else if owner.failsOver {
			// Nobody can tell whether a wait on a primary that is lost has taken something.
			reply = t.waitForSignals(cmd, deadline, func(t *task, cmd call) []byte { return t.tryWithoutBlocking(t.commonOwner(cmd), cmd.words()) })
		} else if reply = t.tryWithoutBlocking(owner, cmd.words()); isNull(reply) {
			reply = t.waitOnShard(owner, cmd.words(), timeout)
		}
		if reply != nil {
			return reply
		}
		if t.blocked.interruption != interruptedByHold {
			return end()
		}
	}
}

// awaitRelease waits for the hold on the task's keys to end, unless that takes
// too long or the command is interrupted for good.
func (t *task) awaitRelease() (released bool) {
	t.blocked.parked = true
	t.await(func() bool {
		hold := t.holdOn(t.cmd)
		released = hold == nil
		return released || hold.overdue || t.blocked.interruption > interruptedByHold
	})
	t.blocked.parked = false
	if t.blocked.interruption == interruptedByHold {
		t.blocked.interruption = notInterrupted
	}
	return released
}

func (t *task) endWithoutResult() []byte {
	switch t.blocked.interruption {
	case interruptedByUnblock:
		return errorReply(errorUnblocked)
	case interruptedByStop, interruptedByHangUp:
		t.quit()
		return nil
	default:
		return resp.AppendNullArray(nil, t.lane.protocol)
	}
}

// tryWithoutBlocking uses the fact that no command blocks inside a transaction.
// It keeps off a tracking client's own links, where EXEC would end a WATCH.
func (t *task) tryWithoutBlocking(s *shard, words []string) []byte {
	cmd := callOf(words)
	if cmd.spec.Route != command.RouteBlocking {
		return t.call(s, words...).Raw
	}
	l := t.sharedLinkTo(s)
	l.tell("MULTI")
	t.send(l, words...)
	t.send(l, "EXEC")
	switch replies := t.collectRaw(); {
	case bytes.HasPrefix(replies[0], []byte("-OOM")), !resp.IsError(replies[0]) && bytes.HasPrefix(replies[1], []byte("-EXECABORT")):
		// The shard takes no transaction: it denies them, or is full, and pops are what can empty it.
		l = s.borrowLink(t.lane)
		defer s.returnLink(l)
		l.blockFor = time.Second
		t.send(l, replaceTimeout(cmd, time.Millisecond)...)
		return t.collectRaw()[0]
	case resp.IsError(replies[0]):
		return replies[0]
	case resp.Kind(replies[1][0]) != resp.KindArray || isNull(replies[1]):
		return replies[1]
	default:
		_, result := resp.Header(replies[1])
		return result
	}
}
