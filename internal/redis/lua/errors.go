package lua

import "fmt"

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

// caught sorts out what recover returned. Other panics are bugs, and go on.
func caught(recovered any) *Error {
	failure, isLua := recovered.(*Error)
	if recovered != nil && !isLua {
		panic(recovered)
	}
	return failure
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

// failOperand raises the error for an operand that an operation cannot take.
func (t *Thread) failOperand(at *site, which int, action string, value Value) {
	if at != nil && at.operands[which].role != unnamed {
		culprit := at.operands[which]
		t.failAt(at, "attempt to %s %s '%s' (a %s value)", action, culprit.role, culprit.name, value.kind)
	}
	t.failAt(at, "attempt to %s a %s value", action, value.kind)
}

// try runs body. If that raises an error, it takes back what body pushed.
func (t *Thread) try(body func()) (failure *Error) {
	size, depth, outer, nativeDepth := len(t.stack), len(t.frames), t.activation, t.machine.nativeDepth
	defer func() {
		if failure = caught(recover()); failure != nil {
			t.stack, t.frames, t.activation, t.machine.nativeDepth = t.stack[:size], t.frames[:depth], outer, nativeDepth
		}
	}()
	body()
	return nil
}

// Protect runs body as pcall does. If that raises an error, it takes back what body
// pushed. It does not catch the run's end.
func (t *Thread) Protect(body func()) (thrown Value, failed bool) {
	failure := t.try(body)
	switch {
	case failure == nil:
		return Value{}, false
	case failure.Cause != nil:
		panic(failure)
	}
	const unwindingSteps = 64
	t.Spend(unwindingSteps)
	return failure.Value, true
}
