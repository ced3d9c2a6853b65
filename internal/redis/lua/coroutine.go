package lua

import (
	"errors"
	"iter"
)

// Status is a coroutine's state.
type Status uint8

// The statuses. A Normal coroutine has resumed another.
const (
	Suspended Status = iota
	Running
	Normal
	Dead
)

func (s Status) String() string { return [...]string{"suspended", "running", "normal", "dead"}[s] }

// coroutineBytes is about the least that a goroutine takes.
const coroutineBytes = 8 << 10

var errAbandoned = errors.New("the coroutine's run is over")

// Coroutine is a Lua thread. It has a goroutine from its first resumption to its
// end, or to the end of the run.
type Coroutine struct {
	thread Thread
	body   Value
	status Status

	next    func() (struct{}, bool)
	stop    func()
	yield   func(struct{}) bool
	passed  []Value // the values on their way in or out
	failure *Error
}

// NewCoroutine returns a coroutine that will call body.
func (t *Thread) NewCoroutine(body Value) *Coroutine {
	t.Reserve(coroutineBytes)
	c := &Coroutine{body: body}
	c.thread = Thread{machine: t.machine, coroutine: c}
	return c
}

// Status returns the coroutine's state.
func (c *Coroutine) Status() Status { return c.status }

// Coroutine returns the running coroutine, or nil in the main thread.
func (t *Thread) Coroutine() *Coroutine { return t.coroutine }

// Resume runs a coroutine until it yields or ends. It returns the values passed
// out, which are valid until the next resumption, or else the one thrown.
func (t *Thread) Resume(c *Coroutine, args []Value) (values []Value, ok bool) {
	m := t.machine
	switch {
	case c.status != Suspended:
		return []Value{String("cannot resume " + c.status.String() + " coroutine")}, false
	case m.nativeDepth >= maxNativeDepth:
		return []Value{String("C stack overflow")}, false
	case c.next == nil:
		c.next, c.stop = iter.Pull(c.run)
		if m.unfinished == nil {
			m.unfinished = map[*Coroutine]struct{}{}
		}
		m.unfinished[c] = struct{}{}
	}
	t.setStatus(Normal)
	c.status, c.passed = Running, args
	m.nativeDepth++
	_, hasYielded := c.next()
	m.nativeDepth--
	t.setStatus(Running)
	if c.status = Suspended; hasYielded {
		return c.passed, true
	}
	c.status, c.thread = Dead, Thread{}
	delete(m.unfinished, c)
	switch {
	case c.failure == nil:
		return c.passed, true
	case c.failure.Cause != nil:
		panic(c.failure)
	}
	return []Value{c.failure.Value}, false
}

func (t *Thread) setStatus(status Status) {
	if t.coroutine != nil {
		t.coroutine.status = status
	}
}

func (c *Coroutine) run(yield func(struct{}) bool) {
	t := &c.thread
	c.yield = yield
	c.failure = t.try(func() {
		t.Return(c.passed...)
		t.invoke(nil, c.body, 0)
		c.passed = t.stack
	})
}

// Yield suspends the running coroutine, and returns the values that resume it.
func (t *Thread) Yield(values []Value) []Value {
	c := t.coroutine
	if c == nil || t.barriers > 0 {
		t.failAt(nil, "attempt to yield across metamethod/C-call boundary")
	}
	if c.passed = values; !c.yield(struct{}{}) {
		t.End(errAbandoned)
	}
	return c.passed
}

func (c *Coroutine) abandon() {
	c.stop()
	*c = Coroutine{status: Dead}
}
