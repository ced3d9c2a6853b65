package proxy

import (
	"bytes"
	"iter"

	"keyway/internal/command"
	"keyway/internal/resp"
)

// task is a command that takes several steps, written as straight-line code. It
// runs as a coroutine of its loop: only ever while the loop waits for it, so it
// may touch whatever the loop owns. A task has its client to itself: earlier
// commands have been answered, and later ones wait.
type task struct {
	*client
	cmd     call
	request *request

	step    func() (struct{}, bool)
	stop    func()
	suspend func(struct{}) bool
	running bool

	// The replies to what has been sent since the last collect.
	replies [][]byte
	missing int

	// blocked is set for a command that may wait without limit.
	blocked *blockedState
	// yieldsToPushes lets messages reach the client ahead of the reply.
	yieldsToPushes bool
}

// startTask has run compute the reply to cmd.
func (c *client) startTask(cmd call, run func(*task, call) []byte) verdict {
	if !c.barrier() {
		return deferred
	}
	r := c.accept(cmd)
	t := &task{client: c, cmd: cmd.clone(), request: r}
	tasks := c.pool.worker.tasks
	tasks[t] = struct{}{}
	c.task, c.barred = t, true
	t.step, t.stop = iter.Pull(func(suspend func(struct{}) bool) {
		t.suspend = suspend
		reply := run(t, t.cmd)
		delete(tasks, t)
		c.task = nil
		c.afterTask()
		r.complete(reply)
	})
	t.wake()
	return taken
}

// wake lets the task look at what it waits for. Waking it needlessly is harmless.
func (t *task) wake() {
	if !t.running {
		t.running = true
		t.step()
		t.running = false
	}
}

// await suspends the task until done holds. It returns false, now and from then
// on, if the loop has stopped first.
func (t *task) await(done func() bool) bool {
	for !done() {
		if !t.suspend(struct{}{}) {
			return false
		}
	}
	return true
}

// send queues a command on a link. Its reply is among those of the next collect.
func (t *task) send(l *link, words ...string) {
	spec := command.Lookup([]byte(words[0]))
	t.replies = append(t.replies, nil)
	t.missing++
	l.ask(t, len(t.replies)-1, spec == nil || mayWrite(spec), resp.AppendCommand(nil, words...))
	t.confirmLast(l)
	if spec != nil && spec.Group == "scripting" {
		l.markScriptEnd()
	}
}

func (t *task) receive(part int, reply []byte) {
	if part >= len(t.replies) {
		return // The task has been stopped.
	}
	t.replies[part] = bytes.Clone(reply)
	if t.missing--; t.missing == 0 {
		t.wake()
	}
}

// collectRaw waits for the replies to all that has been sent, and returns them
// in that order. A failure is an error reply.
func (t *task) collectRaw() [][]byte {
	answered := t.await(func() bool { return t.missing == 0 })
	replies := t.replies
	t.replies, t.missing = nil, 0
	for i := range replies {
		if !answered && replies[i] == nil {
			replies[i] = errorReply("ERR " + errStopping.Error() + outcomeMaybeApplied)
		}
	}
	return replies
}

// collect is collectRaw with the replies decoded.
func (t *task) collect() []resp.Value {
	replies := t.collectRaw()
	values := make([]resp.Value, len(replies))
	size := 0
	for _, reply := range replies {
		size += len(reply)
	}
	t.compute(size, func() {
		for i, reply := range replies {
			var err error
			if values[i], err = resp.Decode(reply); err != nil {
				values[i], _ = resp.Decode(errorReply("ERR " + err.Error()))
			}
		}
	})
	return values
}

// call sends one command to a shard, as the client would, and returns its reply.
func (t *task) call(s *shard, words ...string) resp.Value {
	t.send(t.linkTo(s), words...)
	return t.collect()[0]
}

// broadcast sends a command to every shard of the pool, and returns their replies.
func (t *task) broadcast(words ...string) []resp.Value {
	for _, s := range t.pool.shards {
		t.send(t.linkTo(s), words...)
	}
	return t.collect()
}

// compute runs work, which must touch nothing of the loop's, and takes it off
// the loop if its input is large enough to delay other clients.
func (t *task) compute(inputBytes int, work func()) {
	if inputBytes < maxInlineWorkBytes {
		work()
	} else {
		t.offLoop(work)
	}
}

func (t *task) offLoop(work func()) {
	finished := make(chan struct{})
	loop := t.pool.worker.loop
	go func() {
		work()
		close(finished)
		loop.Post(t.wake)
	}()
	t.await(func() bool {
		select {
		case <-finished:
			return true
		default:
			return false
		}
	})
	<-finished
}

// onEveryLoop runs visit on one loop after another, with that loop's side of
// the client's pool.
func (t *task) onEveryLoop(visit func(*pool)) {
	home := t.pool.worker
	for _, side := range t.pool.sides {
		w := side.worker
		if w == home {
			visit(side)
			continue
		}
		visited := false
		done := make(chan struct{})
		posted := w.loop.Post(func() {
			visit(side)
			close(done)
			home.loop.Post(func() { visited = true; t.wake() })
		})
		if posted && !t.await(func() bool { return visited }) {
			<-done
		}
	}
}
