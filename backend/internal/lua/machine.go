package lua

import (
	"errors"
	"fmt"
)

const (
	// MaxStringBytes bounds a string, as it does in the keyspace.
	MaxStringBytes = 512 << 20
	// maxValues bounds the values that a library function returns, as in Lua 5.1.
	maxValues = 8000

	// stepsPerCheckpoint is about a tenth of a millisecond of work.
	stepsPerCheckpoint = 1 << 14
	// bytesPerStep is the memory that takes about a step's time to touch.
	bytesPerStep = 32
	// maxKeptStackValues bounds the stack that outlives a run.
	maxKeptStackValues = 1 << 12
)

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
	suspended   map[*Coroutine]struct{}
}

// Error is a Lua error.
type Error struct {
	Value Value
	// Place is the last Lua code that ran, if any did.
	Place *Place
	// Cause is set instead of Value if the run was ended. Scripts cannot catch that.
	Cause error
}

// Place is a line of source.
type Place struct {
	// Source is a chunk's name as it was given to [Compile].
	Source string
	Line   int
}

// Run calls body, within which Lua functions may be called. Coroutines that are
// still suspended afterwards are dead.
func (m *Machine) Run(limits Limits, body func(*Thread)) (failure *Error) {
	t := &m.main
	t.machine, m.limits, m.fuel, m.heap = m, limits, stepsPerCheckpoint, heapWatch{limitBytes: limits.MaxMemoryBytes}
	defer func() {
		failure = caught(recover())
		for coroutine := range m.suspended {
			coroutine.abandon()
		}
		stack, frames := t.stack[:0], t.frames[:0]
		if cap(stack) > maxKeptStackValues || cap(frames) > maxKeptStackValues {
			stack, frames = nil, nil
		}
		clear(stack[:min(t.highWater, cap(stack))])
		*t, m.nativeDepth, m.suspended = Thread{stack: stack, frames: frames}, 0, nil
		m.heap.finish()
	}()
	body(t)
	return nil
}

// caught sorts out what recover returned. Other panics are bugs, and go on.
func caught(recovered any) *Error {
	failure, isLua := recovered.(*Error)
	if recovered != nil && !isLua {
		panic(recovered)
	}
	return failure
}

// Spend accounts for work. A step is about one simple statement.
func (t *Thread) Spend(steps int) {
	if t.machine.fuel -= steps; t.machine.fuel < 0 {
		t.checkpoint(t.caller(), 0)
	}
}

// SpendBytes accounts for reading or comparing text.
func (t *Thread) SpendBytes(bytes int) { t.Spend(bytes / bytesPerStep) }

func (t *Thread) spendAt(at *site, steps int) {
	if t.machine.fuel -= steps; t.machine.fuel < 0 {
		t.checkpoint(at, 0)
	}
}

// Reserve must come before an allocation whose size a script decides.
func (t *Thread) Reserve(bytes int) {
	if t.machine.fuel -= bytes/bytesPerStep + 1; t.machine.fuel < 0 {
		t.checkpoint(t.caller(), bytes)
	}
}

// Grow returns text with room for more bytes, within [MaxStringBytes].
func (t *Thread) Grow(text []byte, more int) []byte {
	if more > MaxStringBytes-len(text) {
		t.FailTooLong()
	}
	t.Spend(1 + more/bytesPerStep)
	if more <= cap(text)-len(text) {
		return text
	}
	capacity := max(len(text)+more, min(2*cap(text), MaxStringBytes))
	t.Reserve(capacity)
	return append(make([]byte, 0, capacity), text...)
}

// FailTooLong raises the error for a string of more than [MaxStringBytes].
func (t *Thread) FailTooLong() { t.Failf(tooLongComplaint) }

const tooLongComplaint = "string length overflow: a string can hold at most 512 MB"

// NewTable returns an empty table that is paid for.
func (t *Thread) NewTable() *Table {
	t.Reserve(TableBytes)
	return &Table{}
}

// Append is append through [Thread.Grow].
func (t *Thread) Append(text []byte, more string) []byte {
	return append(t.Grow(text, len(more)), more...)
}

func (t *Thread) checkpoint(at *site, wantedBytes int) {
	m := t.machine
	m.fuel = stepsPerCheckpoint
	err := m.limits.Interrupt()
	if err == nil && !m.heap.allows(int64(wantedBytes)) {
		err = ErrMemory
	}
	if err != nil {
		panic(&Error{Cause: err, Place: t.placeOf(at)})
	}
}

// End ends the run in a way that scripts cannot catch.
func (t *Thread) End(cause error) { panic(&Error{Cause: cause, Place: t.placeOf(nil)}) }

// Throw raises a value as an error.
func (t *Thread) Throw(value Value) { panic(&Error{Value: value, Place: t.placeOf(nil)}) }

// Failf raises an error from a library function, with its caller's position.
func (t *Thread) Failf(format string, operands ...any) { t.failAt(t.caller(), format, operands...) }

func (t *Thread) failAt(at *site, format string, operands ...any) {
	text := at.prefix() + fmt.Sprintf(format, operands...)
	t.machine.fuel -= len(text) / bytesPerStep // It may repeat a script's string.
	panic(&Error{Value: String(text), Place: t.placeOf(at)})
}

// placeOf falls back on the innermost call that Lua code made.
func (t *Thread) placeOf(at *site) *Place {
	for i := len(t.frames) - 1; at == nil && i >= 0; i-- {
		at = t.frames[i].from
	}
	if at == nil {
		return nil
	}
	return &at.Place
}

// Where returns the "source:line: " of a function on the stack, as error adds it:
// level 1 is the caller of the running library function.
func (t *Thread) Where(level int) string {
	if level < 1 || level > len(t.frames) {
		return ""
	}
	if frame := t.frames[len(t.frames)-level]; !frame.isTailCall {
		return frame.from.prefix()
	}
	return ""
}
