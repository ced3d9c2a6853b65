package lua

import "errors"

// maxKeptStackValues bounds the stack that outlives a run.
const maxKeptStackValues = 1 << 12

// ErrMemory ends a run that is over its [Limits.MaxMemoryBytes].
var ErrMemory = errors.New("not enough memory")

// Limits is what a host allows a run.
type Limits struct {
	// MaxMemoryBytes bounds how much the process's live memory may grow.
	MaxMemoryBytes int64
	// Interrupt is called often during a long run, and ends it with an error.
	Interrupt func() error
}

// Machine runs functions, one at a time. The zero Machine is ready.
type Machine struct {
	// StringMeta is the metatable of all strings.
	StringMeta *Table

	main   Thread
	limits Limits
	fuel   int
	heap   heapWatch
	// nativeDepth counts the calls from Go into Lua that are under way.
	nativeDepth int
	// unfinished holds the coroutines that have a goroutine.
	unfinished map[*Coroutine]struct{}
}

// Run calls body, within which Lua functions may be called. Coroutines that are
// still suspended afterwards are dead.
func (m *Machine) Run(limits Limits, body func(*Thread)) (failure *Error) {
	t := &m.main
	t.machine, m.limits, m.fuel, m.heap = m, limits, stepsPerCheckpoint, heapWatch{limitBytes: limits.MaxMemoryBytes}
	defer func() {
		failure = caught(recover())
		for coroutine := range m.unfinished {
			coroutine.abandon()
		}
		stack, frames := t.stack[:0], t.frames[:0]
		if cap(stack) > maxKeptStackValues || cap(frames) > maxKeptStackValues {
			stack, frames = nil, nil
		}
		clear(stack[:min(t.highWater, cap(stack))])
		*t, m.nativeDepth, m.unfinished = Thread{stack: stack, frames: frames}, 0, nil
		m.heap.finish()
	}()
	body(t)
	return nil
}
