package lua

import "slices"

const (
	// maxCallDepth and maxNativeDepth are Lua 5.1's.
	maxCallDepth   = 20000
	maxNativeDepth = 200
	// maxStackWeight bounds the sum of the running functions' nesting, each level
	// of which is a Go frame or two. That keeps a Go stack under 128 MB.
	maxStackWeight = 200_000
)

// Function is a Lua closure or a function written in Go.
type Function struct {
	native   func(Call)
	code     *prototype
	upvalues []*Value
}

// Native makes a Go function callable. Its results are what it pushes.
func Native(run func(Call)) Value { return (&Function{native: run}).Value() }

// IsNative reports whether the function is written in Go.
func (f *Function) IsNative() bool { return f.native != nil }

// Thread is a stack of calls: the main one, or a coroutine's.
//
// A call's arguments are pushed on the stack, and are replaced by its results. In
// between, a Lua function has its local variables there from base on.
type Thread struct {
	machine   *Machine
	coroutine *Coroutine // nil for the main thread
	stack     []Value
	highWater int // how much of the stack's storage may hold stale values
	frames    []frame
	activation

	// A statement that ends a function leaves these for invoke.
	resultsAt  int
	tailCallee Value
	tailSite   *site
}

// activation is the running Lua function's state.
type activation struct {
	base     int
	extraAt  int // the values of ... lie from here to base
	function *Function
	weight   int
	// barriers counts the calls from Go, across which a coroutine cannot yield.
	barriers int
}

type frame struct {
	from       *site // nil if Go made the call
	isTailCall bool
}

// Push adds a result, or an argument.
func (t *Thread) Push(value Value) {
	t.extend(1)
	t.stack[len(t.stack)-1] = value
}

// Return adds results.
func (t *Thread) Return(values ...Value) {
	t.extend(len(values))
	copy(t.stack[len(t.stack)-len(values):], values)
}

// Drop takes back the last value pushed.
func (t *Thread) Drop() { t.stack = t.stack[:len(t.stack)-1] }

// extend adds slots, whose contents are stale.
func (t *Thread) extend(count int) {
	size := len(t.stack) + count
	if size > t.highWater {
		t.raiseHighWater(size)
	}
	t.stack = t.stack[:size]
}

func (t *Thread) raiseHighWater(size int) {
	if size > cap(t.stack) {
		t.Reserve(2 * size * ValueBytes)
		t.stack = append(make([]Value, 0, 2*size), t.stack...)
	}
	t.highWater = size
}

// adjust cuts the stack, or pads it with nil.
func (t *Thread) adjust(size int) {
	for len(t.stack) < size {
		t.Push(Value{})
	}
	t.stack = t.stack[:size]
}

// moveDown drops the values between to and from.
func (t *Thread) moveDown(to, from int) {
	if len(t.stack)-from == 1 {
		t.stack[to], t.stack = t.stack[from], t.stack[:to+1]
		return
	}
	t.stack = t.stack[:to+copy(t.stack[to:], t.stack[from:])]
}

// popFirst drops the values from start on, and returns the first.
func (t *Thread) popFirst(start int) (first Value) {
	if len(t.stack) > start {
		first = t.stack[start]
	}
	t.stack = t.stack[:start]
	return first
}

func (t *Thread) caller() *site {
	if len(t.frames) == 0 {
		return nil
	}
	return t.frames[len(t.frames)-1].from
}

// invoke calls callee with the values from start on, and leaves its results there.
func (t *Thread) invoke(from *site, callee Value, start int) {
	depth := len(t.frames)
	if depth >= maxCallDepth || t.weight > maxStackWeight {
		t.failAt(from, "stack overflow")
	}
	t.frames = append(t.frames, frame{from: from})
	outer := t.activation
	for {
		function := callee.Function()
		if function == nil {
			function = t.callHandler(from, callee, start)
		}
		if function.native != nil {
			t.frames[depth] = frame{from: from}
			end := len(t.stack)
			function.native(Call{t, t.stack[start:end:end]})
			t.moveDown(start, end)
			break
		}
		t.weight = outer.weight + function.code.weight
		ending := t.enter(function, start)
		if ending == proceed {
			t.stack = t.stack[:start]
			break
		}
		t.moveDown(start, t.resultsAt)
		if ending == returned {
			break
		}
		callee, from = t.tailCallee, t.tailSite
		t.frames[depth].isTailCall = true
	}
	t.activation, t.frames = outer, t.frames[:depth]
}

// callHandler finds a value's __call, and makes the value its first argument.
func (t *Thread) callHandler(from *site, callee Value, start int) *Function {
	handler := t.MetaField(callee, "__call").Function()
	if handler == nil {
		t.failOperand(from, 0, "call", callee)
	}
	t.extend(1)
	copy(t.stack[start+1:], t.stack[start:])
	t.stack[start] = callee
	return handler
}

func (t *Thread) enter(function *Function, start int) flow {
	code := function.code
	t.function, t.base = function, start
	t.spendAt(code.site, 1+(len(t.stack)-start)/8)
	if code.isVariadic {
		t.adjust(max(len(t.stack), start+len(code.parameters)))
		t.extraAt, t.base = start+len(code.parameters), len(t.stack)
		t.Return(t.stack[start:t.extraAt]...)
	}
	t.adjust(t.base + len(code.parameters))
	t.extend(code.slots - len(code.parameters))
	for _, parameter := range code.parameters {
		if parameter.isShared {
			parameter.declare(t, t.stack[t.base+parameter.slot])
		}
	}
	if code.arg != nil {
		code.arg.declare(t, t.extraTable())
	}
	return code.body(t)
}

func (t *Thread) extraTable() Value {
	if t.function.code.usesExtra {
		return Value{}
	}
	extra := t.stack[t.extraAt:t.base]
	t.Reserve(TableBytes + len(extra)*ValueBytes)
	table := NewRecord("n", Int(len(extra)))
	table.array = slices.Clone(extra)
	return table.Value()
}

// CallAndPush calls a function from Go, and pushes all its results.
func (t *Thread) CallAndPush(callee Value, args ...Value) { t.callFrom(nil, callee, args) }

// Call calls a function from Go, and returns its first result.
func (t *Thread) Call(callee Value, args ...Value) Value { return t.callHook(nil, callee, args...) }

func (t *Thread) callHook(from *site, callee Value, args ...Value) Value {
	start := len(t.stack)
	t.callFrom(from, callee, args)
	return t.popFirst(start)
}

func (t *Thread) callFrom(from *site, callee Value, args []Value) {
	if t.machine.nativeDepth >= maxNativeDepth {
		t.failAt(from, "C stack overflow")
	}
	start := len(t.stack)
	t.Return(args...)
	t.spendAt(from, 1)
	t.machine.nativeDepth++
	t.barriers++
	t.invoke(from, callee, start)
	t.barriers--
	t.machine.nativeDepth--
}
