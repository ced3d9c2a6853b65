package blocking

import (
	"slices"
	"time"

	"keyway/internal/base/descriptors"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

const unblockRetryDelay = 2 * time.Millisecond

// WaitOnShard blocks on a private link, for as long as the command's timeout says.
func WaitOnShard(t *task.Task, s *pool.Shard, cmd *call.Call, timeout time.Duration) outcome.Reply {
	if t.Interrupted() {
		return outcome.Reply{}
	}
	l := s.Borrow(t.State())
	l.Use = descriptors.Lasting
	l.BlockFor(timeout)
	id := t.Ask(l, call.New("CLIENT", "ID"))
	t.Forward(l, cmd)
	t.Gate.Rest(t)
	t.Blocked.Resting = true
	t.Await(func() bool {
		t.Blocked.InPlace = id.Answered && !id.Failure.Unanswered() // The command came in the same write.
		return t.Answered() || t.Interrupted()
	})
	t.Blocked.Resting = false
	calledOff := !t.Answered()
	if calledOff {
		defer l.Discard() // A late CLIENT UNBLOCK must not meet another client's wait.
		if !l.Connected() || !unblock(t, l, id) {
			l.HangUp()
		}
	} else {
		l.Return()
	}
	switch reply := t.CollectRaw()[0]; {
	case calledOff && (reply.HasCode("UNBLOCKED client unblocked") || reply.Failure.Because(link.ErrDiscarded)):
	case t.Blocked.Interruption == task.ByHangUp:
		putBack(t, reply)
	default:
		return reply
	}
	return outcome.Reply{}
}

// unblock has the shard answer the wait on a link, and reports false if it will not.
// Hanging up is second best: Redis drops the reply, and so the element, if a push
// comes in the same turn of its loop.
func unblock(t *task.Task, l *link.Link, id *task.Future) bool {
	l.BlockFor(time.Nanosecond) // From here on, silence is a fault.
	for t.Await(func() bool { return t.Answered() || id.Answered }) && !t.Answered() {
		if id.Kind != resp.KindInt {
			return id.Failure.Unanswered() // Then the wait fails with it.
		}
		attempt := t.Ask(l.Group().Shared(t.State()), call.New("CLIENT", "UNBLOCK", id.String(), "ERROR"))
		if !t.Await(func() bool { return t.Answered() || attempt.Answered }) || t.Answered() || attempt.Int == 1 {
			break
		}
		// Either the command or its reply is still on its way, unless the shard denies
		// unblocking, or the command is a module's, which may be beyond it.
		denied := !attempt.Succeeded() && !attempt.Failure.Unanswered() && !attempt.Reply().HasCode("BUSY")
		if denied || t.Cmd.Spec.ID == command.Other {
			return false
		}
		due := false
		timer := t.Pool().Loop.NewTimer(func() { due = true; t.Wake() })
		timer.Reset(unblockRetryDelay)
		running := t.Await(func() bool { return t.Answered() || due })
		if timer.Stop(); !running {
			break
		}
	}
	return true
}

// WaitForReplicas is WAIT and WAITAOF: the lowest counts of any shard. The client's writes took
// other links, so a PUBLISH, which is replicated, first brings the private link's offset past them.
func WaitForReplicas(t *task.Task, cmd *call.Call) outcome.Reply {
	var links []*link.Link
	var advances []*task.Future
	for _, s := range t.Pool().Shards {
		l := s.Borrow(t.State())
		l.BlockFor(parseTimeout(cmd.Args[len(cmd.Args)-1], time.Millisecond))
		if links = append(links, l); !s.InCluster {
			l.Tell("PUBLISH", fence.QuietChannel, "")
		} else {
			// A cluster does not replicate PUBLISH. A key would need a slot of the node's; a library that comes and goes needs none.
			advances = append(advances, t.Ask(l, call.Transaction(
				call.New("FUNCTION", "LOAD", "#!lua name=keyway_wait\nredis.register_function('keyway_wait', function() end)"),
				call.New("FUNCTION", "DELETE", "keyway_wait"))))
		}
		t.Forward(l, cmd)
	}
	t.Blocked.Resting, t.Blocked.InPlace = true, true
	t.Await(func() bool {
		// Waiting takes nothing, so it goes on for a client that has only stopped sending.
		cause := t.Blocked.Interruption
		return t.Answered() || t.Gone() || cause > task.ByHold && cause != task.ByHangUp
	})
	for _, l := range links {
		if l.Waiting() > 0 {
			l.HangUp()
		}
	}
	replies := t.Collect()
	for _, l := range links {
		l.Return()
	}
	for _, advance := range advances {
		if !advance.Succeeded() {
			replies = append(replies, advance.Value)
		}
	}
	switch failure, failed := replies.FirstError(); {
	case failed && t.Blocked.Interruption > task.ByTimeout:
		return outcome.Reply{}
	case failed:
		return failure
	case replies[0].Kind == resp.KindInt:
		return outcome.Int(replies.Lowest(func(v outcome.Value) int64 { return v.Int }))
	}
	reply := resp.AppendArrayHeader(nil, 2)
	for i := range 2 {
		reply = resp.AppendInt(reply, replies.Lowest(func(v outcome.Value) int64 { return v.At(i).Int }))
	}
	return outcome.Of(reply)
}

// putBack returns what the task's pop took for a client that has gone.
func putBack(t *task.Task, reply outcome.Reply) {
	cmd, popped := t.Cmd, reply.Decode()
	if len(popped.Elements) < 2 {
		return
	}
	key, taken := popped.Elements[0].String(), popped.Elements[1:]
	var words []string
	switch cmd.Spec.Name {
	case "blpop":
		words = []string{"LPUSH", key, taken[0].String()}
	case "brpop":
		words = []string{"RPUSH", key, taken[0].String()}
	case "blmpop":
		words = []string{"RPUSH", key}
		if keys := cmd.KeyIndexes(); command.Is(cmd.Args[keys[len(keys)-1]+1], "left") {
			words[0] = "LPUSH"
		}
		for _, element := range slices.Backward(taken[0].Elements) {
			words = append(words, element.String())
		}
	case "bzpopmin", "bzpopmax":
		words = []string{"ZADD", key, "NX", taken[1].String(), taken[0].String()}
	case "bzmpop":
		words = []string{"ZADD", key, "NX"}
		for _, pair := range taken[0].Elements {
			words = append(words, pair.Elements[1].String(), pair.Elements[0].String())
		}
	default: // The element is still in another list, or among a group's pending entries.
		return
	}
	if err := t.Call(t.Pool().Owner([]byte(key)), words...).Err(); err != nil {
		t.Pool().Logger.Error("lost what was popped for a client that hung up", "key", key, "error", err)
	}
}
