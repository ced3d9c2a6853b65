// Package task runs a command that takes several steps, written as straight-line code.
//
// A task is a coroutine of its loop: it runs only while the loop waits for it, so it needs no
// lock. It has its client to itself, since earlier commands have been answered and later ones
// wait, and it sees that client only as a [Session].
package task

import (
	"iter"
	"time"

	"keyway/internal/base/budget"
	"keyway/internal/eventloop"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
)

const (
	// maxInlineWorkBytes is the input from which a task computes off the loop.
	maxInlineWorkBytes = 64 << 10
	// decodedElementBytes is roughly what an element of a reply takes while a task works on it.
	decodedElementBytes = 192
)

// tooLarge stands in for a large reply once the client has been evicted.
var tooLarge = outcome.Failed("ERR the replies do not fit in max_client_memory", outcome.MaybeApplied)

// Session is all that a feature may ask of a client. It belongs to the client's loop.
type Session interface {
	ID() int64
	Pool() *pool.Pool
	State() link.State
	Sender() *link.Sender
	// LinkTo returns the link that the client's plain commands take to a shard.
	LinkTo(*pool.Shard) *link.Link
	// SharedLinkTo is LinkTo, but never a link of the client's own.
	SharedLinkTo(*pool.Shard) *link.Link
	// Push sends the client a message, after the replies that it is owed.
	Push(message []byte)
	// Memory is the account of all that is kept for the client.
	Memory() *budget.Account
	// Gone reports whether its connection has closed.
	Gone() bool
}

// Listener is a client that is sent a stream of messages, in which it must not miss one unawares.
type Listener interface {
	Session
	// PushShared is Push for a message that others get too.
	PushShared(*eventloop.Shared)
	// Disconnect closes the connection, to say that a message may have been missed.
	Disconnect()
}

// Gate keeps tasks and claims out of each other's way. A claim waits for the tasks on its keys that have passed.
type Gate interface {
	// Pass is for a task whose command has just been admitted.
	Pass(*Task)
	// Await is for a blocking one that is about to touch its keys. Unless it passes, it is refused or has been interrupted.
	Await(*Task) (passed bool, refusal error)
	// Rest is Leave for one whose command waits on a shard, and may write there at any time. It must still leave.
	Rest(*Task)
	// Leave says that the task will touch none before it passes again.
	Leave(*Task)
}

// Tape keeps the replies that a task collects, so that the same work can be done again without the shards.
type Tape interface {
	// Replay returns the next reply, if the work is being done again.
	Replay() (outcome.Reply, bool)
	Record(outcome.Reply)
}

// Func computes the reply to a command.
type Func func(*Task, *call.Call) outcome.Reply

// Task is a command under way.
type Task struct {
	Session
	Cmd  *call.Call
	Gate Gate
	// Blocked is set for a command that may wait without limit.
	Blocked *Blocked
	// YieldsToPushes lets messages reach the client ahead of the reply.
	YieldsToPushes bool
	Tape           Tape // or nil
	// Outdated means that the command's keys have moved since it began. Nothing more is forwarded for it.
	Outdated bool

	step    func() (struct{}, bool)
	stop    func()
	suspend func(struct{}) bool
	running bool

	// The replies to what has been sent since the last Collect.
	replies []outcome.Reply
	missing int
	// replyBytes is their size. heldBytes, the most that it has been, is in the client's account.
	replyBytes, heldBytes int
}

// Start runs body until it first waits.
func (t *Task) Start(body func()) {
	t.step, t.stop = iter.Pull(func(suspend func(struct{}) bool) {
		t.suspend = suspend
		body()
	})
	t.Wake()
}

// Release takes the task's replies off its client's account, before its own reply is put there.
func (t *Task) Release() { t.Memory().Resize(&t.heldBytes, 0) }

// Stop has the task run to its end without waiting, once its loop has stopped.
func (t *Task) Stop() {
	t.running = true
	t.stop()
}

// Wake lets the task look at what it waits for. Waking it needlessly is harmless.
func (t *Task) Wake() {
	if !t.running {
		t.running = true
		t.step()
		t.running = false
	}
}

// Await suspends the task until done holds. It returns false, now and from then on, if the loop has stopped first.
func (t *Task) Await(done func() bool) bool {
	for !done() {
		if !t.suspend(struct{}{}) {
			return false
		}
	}
	return true
}

// AwaitFor is [Task.Await] for a time at most.
func (t *Task) AwaitFor(limit time.Duration, done func() bool) bool {
	over := false
	timer := t.Pool().Loop.NewTimer(func() { over = true; t.Wake() })
	timer.Reset(limit)
	defer timer.Stop()
	return t.Await(func() bool { return over || done() })
}

// Sleep is [Task.AwaitFor] nothing.
func (t *Task) Sleep(span time.Duration) bool { return t.AwaitFor(span, func() bool { return false }) }

// Forward queues a command on a link. Its reply is among those of the next [Task.Collect].
func (t *Task) Forward(l *link.Link, cmd *call.Call) {
	if t.Tape != nil {
		if reply, replayed := t.Tape.Replay(); replayed {
			t.replies = append(t.replies, reply)
			return
		}
	}
	if t.Outdated {
		t.replies = append(t.replies, outcome.Unavailable(l.Group().Name, link.ErrKeysMoved, outcome.NotApplied))
		return
	}
	t.replies = append(t.replies, outcome.Reply{})
	t.missing++
	l.Send(t.Sender(), (*receiver)(t), len(t.replies)-1, cmd)
}

// SendOn is [Task.Forward] for words.
func (t *Task) SendOn(l *link.Link, words ...string) { t.Forward(l, call.New(words...)) }

// Send is [Task.SendOn] with the link that the client would take.
func (t *Task) Send(s *pool.Shard, words ...string) { t.SendOn(t.LinkTo(s), words...) }

type receiver Task

func (r *receiver) Receive(part int, reply outcome.Reply) {
	if part >= len(r.replies) {
		return // The task has been stopped.
	}
	if (*Task)(r).count(len(reply.Raw)); len(reply.Raw) >= budget.StepBytes && r.Memory().Evicted() {
		reply = tooLarge
	}
	r.replies[part] = reply.Clone()
	if r.missing--; r.missing == 0 {
		(*Task)(r).Wake()
	}
}

// count adds to the size of the replies that are being collected.
func (t *Task) count(bytes int) {
	if t.replyBytes += bytes; t.replyBytes > t.heldBytes {
		t.Memory().Resize(&t.heldBytes, t.replyBytes)
	}
}

// Answered reports whether all that has been sent has its reply.
func (t *Task) Answered() bool { return t.missing == 0 }

// CollectRaw waits for the replies to all that has been sent, and returns them in that order.
func (t *Task) CollectRaw() []outcome.Reply {
	t.Await(t.Answered)
	replies := t.replies
	t.replies, t.missing, t.replyBytes = nil, 0, 0
	for i := range replies {
		if replies[i].Raw == nil {
			replies[i] = outcome.Failed("ERR "+link.ErrStopping.Error(), outcome.MaybeApplied)
		}
		if t.Tape != nil {
			t.Tape.Record(replies[i])
		}
	}
	return replies
}

// Collect is [Task.CollectRaw] with the replies decoded.
func (t *Task) Collect() outcome.Values {
	replies := t.CollectRaw()
	values, size := make(outcome.Values, len(replies)), 0
	for _, reply := range replies {
		size += len(reply.Raw)
	}
	if size >= maxInlineWorkBytes {
		t.reserveDecoded(replies, size)
	}
	t.Compute(size, func() {
		for i, reply := range replies {
			values[i] = reply.Decode()
		}
	})
	return values
}

// reserveDecoded counts what replies take once decoded, and turns them into errors if that does not fit.
func (t *Task) reserveDecoded(replies []outcome.Reply, size int) {
	for _, reply := range replies {
		if kind := resp.Kind(reply.Raw[0]); kind == resp.KindArray || kind == resp.KindSet || kind == resp.KindMap {
			elements, _ := resp.Header(reply.Raw)
			size += max(elements, 0) * decodedElementBytes
		}
	}
	if t.Memory().Resize(&t.heldBytes, max(size, t.heldBytes)); t.Memory().Evicted() {
		for i := range replies {
			replies[i] = tooLarge
		}
	}
}

// Exchange sends one command on a link, and returns its reply.
func (t *Task) Exchange(l *link.Link, cmd *call.Call) outcome.Reply {
	t.Forward(l, cmd)
	return t.CollectRaw()[0]
}

// Call sends one command to a shard, as the client would, and returns its reply.
func (t *Task) Call(s *pool.Shard, words ...string) outcome.Value {
	t.Send(s, words...)
	return t.Collect()[0]
}

// Broadcast sends a command to every shard of the pool, and returns their replies.
func (t *Task) Broadcast(words ...string) outcome.Values {
	cmd := call.New(words...)
	for _, s := range t.Pool().Shards {
		t.Forward(t.LinkTo(s), cmd)
	}
	return t.Collect()
}

// Future is the reply to a command of the proxy's own, which [Task.Collect] does not wait for.
type Future struct {
	outcome.Value
	Answered bool
}

// Ask sends such a command. Its reply wakes the task.
func (t *Task) Ask(l *link.Link, cmd *call.Call) *Future {
	f := new(Future)
	l.Send(nil, link.ReceiverFunc(func(reply outcome.Reply) {
		f.Value, f.Answered = reply.Clone().Decode(), true
		t.Wake()
	}), 0, cmd)
	return f
}

// Compute runs work, which must touch nothing of the loop's, and takes it off
// the loop if its input is large enough to delay other clients.
func (t *Task) Compute(inputBytes int, work func()) {
	if inputBytes < maxInlineWorkBytes {
		work()
	} else {
		t.OffLoop(work)
	}
}

// OffLoop runs work in a goroutine, and waits for it.
func (t *Task) OffLoop(work func()) {
	t.elsewhere(func(run func()) bool { go run(); return true }, work)
}

// OnEveryLoop runs visit on one loop after another, with that loop's side of the client's pool.
func (t *Task) OnEveryLoop(visit func(*pool.Pool)) {
	for _, side := range t.Pool().Sides {
		if side == t.Pool() {
			visit(side)
		} else {
			t.elsewhere(side.Loop.Post, func() { visit(side) })
		}
	}
}

// elsewhere waits for work even if the task's own loop stops, unless start turns it down.
func (t *Task) elsewhere(start func(func()) bool, work func()) {
	home, finished, done := t.Pool().Loop, false, make(chan struct{})
	started := start(func() {
		work()
		close(done)
		home.Post(func() { finished = true; t.Wake() })
	})
	if started && !t.Await(func() bool { return finished }) {
		<-done
	}
}

// Interruption is why a blocked command stops waiting. Of two, the greater counts.
type Interruption uint8

// The interruptions.
const (
	NotInterrupted Interruption = iota
	// ByHold is the only one after which the command waits again.
	ByHold
	// ByHandOver has it wait in another process.
	ByHandOver
	ByTimeout
	ByUnblock // CLIENT UNBLOCK ... ERROR
	ByStop
	ByHangUp
)

// Blocked belongs to a task that may wait without limit.
type Blocked struct {
	Interruption Interruption
	// Resting means that the task will change nothing unless a key of its own does.
	Resting bool
	// Parked means that it has nothing under way, and will ask for holds before it touches a key.
	Parked bool
	// InPlace means that no later command can overtake it, and no change can escape it.
	InPlace bool
	// Retry, if set, has it look at its keys again.
	Retry func()
}

// Interrupt ends the task's wait, if there is a task and it is a blocking one.
func (t *Task) Interrupt(cause Interruption) (wasBlocked bool) {
	if t == nil || t.Blocked == nil {
		return false
	}
	t.Blocked.Interruption = max(t.Blocked.Interruption, cause)
	t.Wake()
	return true
}

// Interrupted reports whether a blocking task should stop waiting.
func (t *Task) Interrupted() bool { return t.Blocked.Interruption != NotInterrupted }
