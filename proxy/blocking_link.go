package proxy

import (
	"bytes"
	"errors"
	"strconv"
	"time"

	"keyway/internal/command"
	"keyway/internal/resp"
)

const (
	unblockRetryDelay = 2 * time.Millisecond
	errorUnblocked    = "UNBLOCKED client unblocked via CLIENT UNBLOCK"
)

// waitOnShard blocks on a private link. It returns nil if it was interrupted first.
func (t *task) waitOnShard(s *shard, words []string, timeout time.Duration) []byte {
	if t.interrupted() {
		return nil
	}
	l := s.borrowLink(t.lane)
	l.blockFor = timeout
	id := t.askAside(l, "CLIENT", "ID")
	t.send(l, words...)
	t.blocked.resting = true
	t.await(func() bool { return t.missing == 0 || t.interrupted() })
	t.blocked.resting = false
	calledOff := t.missing > 0
	if calledOff {
		defer l.discard() // A late CLIENT UNBLOCK must not meet another client's wait.
		if l.conn == nil || !t.unblock(l, id) {
			l.hangUp()
		}
	} else {
		s.returnLink(l)
	}
	reply := t.collectRaw()[0]
	switch {
	case calledOff && bytes.Equal(reply, errorReply(errorUnblocked)),
		calledOff && isShardFailure(reply) && errors.Is(l.lastFailure, errLinkDiscarded):
		return nil
	case t.blocked.interruption == interruptedByHangUp:
		t.putBack(s, t.cmd, reply)
		return nil
	}
	return reply
}

// unblock has the shard answer the wait on a link, and reports false if it will not.
// Hanging up is second best: Redis drops the reply, and so the element, if a push
// comes in the same turn of its loop.
func (t *task) unblock(l *link, id *aside) bool {
	l.blockFor, l.heardAt = time.Nanosecond, t.now() // From here on, silence is a fault.
	over := func() bool { return t.missing == 0 }
	for t.await(func() bool { return over() || id.answered }) && !over() {
		if id.reply.Kind != resp.KindInt {
			return isShardFailure(id.reply.Raw) // Then the wait fails with it.
		}
		attempt := t.askAside(l.shard.sharedLink(t.lane), "CLIENT", "UNBLOCK", strconv.FormatInt(id.reply.Int, 10), "ERROR")
		if !t.await(func() bool { return over() || attempt.answered }) || over() || attempt.reply.Int == 1 {
			break
		}
		// Either the command or its reply is still on its way, unless it is a
		// module's, which may be beyond unblocking.
		if t.cmd.spec.ID == command.Other || isRefusal(attempt.reply) {
			return false
		}
		due := false
		timer := l.loop.NewTimer(func() { due = true; t.wake() })
		timer.Reset(unblockRetryDelay)
		running := t.await(func() bool { return over() || due })
		if timer.Stop(); !running {
			break
		}
	}
	return true
}

// isRefusal reports whether a reply is an error that trying again would not cure.
func isRefusal(reply resp.Value) bool {
	return reply.Err() != nil && !isShardFailure(reply.Raw) && !bytes.HasPrefix(reply.Text, []byte("BUSY"))
}

// aside is a task's question whose reply is no part of a collect.
type aside struct {
	task     *task
	reply    resp.Value
	answered bool
}

func (t *task) askAside(l *link, words ...string) *aside {
	a := &aside{task: t}
	l.ask(a, 0, false, resp.AppendCommand(nil, words...))
	return a
}

func (a *aside) receive(_ int, reply []byte) {
	a.reply, _ = resp.Decode(bytes.Clone(reply))
	a.answered = true
	a.task.wake()
}
