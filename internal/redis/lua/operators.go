package lua

import "math"

// maxMetaChain bounds a chain of __index or __newindex tables, as in Lua 5.1.
const maxMetaChain = 100

// MetaOf returns a value's metatable, or nil.
func (t *Thread) MetaOf(value Value) *Table {
	switch value.kind {
	case KindTable:
		return value.Table().Meta
	case KindString:
		return t.machine.StringMeta
	}
	return nil
}

// MetaField returns a field of a value's metatable, or nil.
func (t *Thread) MetaField(value Value, name string) Value { return t.MetaOf(value).Field(name) }

// Index is object[key].
func (t *Thread) Index(object, key Value) Value { return t.index(nil, object, key) }

func (t *Thread) index(at *site, object, key Value) Value {
	t.spendAt(at, len(key.Text())/bytesPerStep)
	for step := range maxMetaChain {
		table := object.Table()
		if table != nil {
			if value := table.Get(key); !value.IsNil() || table.Meta == nil {
				return value
			}
		}
		switch handler := t.MetaField(object, "__index"); {
		case handler.kind == KindFunction:
			return t.callHook(at, handler, object, key)
		case !handler.IsNil():
			object = handler
		case table != nil:
			return Value{}
		default:
			t.failIndex(at, step, object)
		}
	}
	t.failAt(at, "loop in gettable")
	return Value{}
}

func (t *Thread) failIndex(at *site, step int, object Value) {
	if step > 0 {
		at = at.anonymous()
	}
	t.failOperand(at, 0, "index", object)
}

func (t *Thread) assign(at *site, object, key, value Value) {
	for step := range maxMetaChain {
		table, handler := object.Table(), t.MetaField(object, "__newindex")
		switch {
		case table != nil && (handler.IsNil() || table.ReadOnly || !table.Get(key).IsNil()):
			t.rawSet(at, table, key, value)
			return
		case handler.kind == KindFunction:
			t.callHook(at, handler, object, key, value)
			return
		case handler.IsNil():
			t.failIndex(at, step, object)
		}
		object = handler
	}
	t.failAt(at, "loop in settable")
}

// RawSet is rawset.
func (t *Thread) RawSet(table *Table, key, value Value) { t.rawSet(nil, table, key, value) }

func (t *Thread) rawSet(at *site, table *Table, key, value Value) {
	if table.ReadOnly {
		t.failAt(at, readOnlyComplaint)
	}
	t.checkKey(at, key)
	table.Set(t, key, value)
}

// checkKey also pays for hashing the key.
func (t *Thread) checkKey(at *site, key Value) {
	switch {
	case key.IsNil():
		t.failAt(at, "table index is nil")
	case key.kind == KindNumber && math.IsNaN(key.Float()):
		t.failAt(at, "table index is NaN")
	}
	t.spendAt(at, len(key.Text())/bytesPerStep)
}

const readOnlyComplaint = "Attempt to modify a readonly table"

// SetMeta replaces a table's metatable.
func (t *Thread) SetMeta(table, meta *Table) {
	if table.ReadOnly {
		t.failAt(nil, readOnlyComplaint)
	}
	table.Meta = meta
}

// arithmetic is an operator on numbers.
type arithmetic uint8

const (
	add arithmetic = iota
	subtract
	multiply
	divide
	modulo
	power
	negate
)

func (op arithmetic) event() string {
	return [...]string{"__add", "__sub", "__mul", "__div", "__mod", "__pow", "__unm"}[op]
}

func (op arithmetic) apply(a, b float64) float64 {
	switch op {
	case add:
		return a + b
	case subtract:
		return a - b
	case multiply:
		return a * b
	case divide:
		return a / b
	case modulo:
		return a - float64(math.Floor(a/b)*b) // The conversion forbids a fused multiply-add.
	case power:
		return Pow(a, b)
	}
	return -a
}

// calculate is arithmetic on operands that are not both numbers.
func (t *Thread) calculate(at *site, op arithmetic, left, right Value) Value {
	t.spendAt(at, (len(left.Text())+len(right.Text()))/bytesPerStep)
	a, isLeftNumber := left.ToNumber()
	b, isRightNumber := right.ToNumber()
	if isLeftNumber && isRightNumber {
		return Number(op.apply(a, b))
	}
	handler := t.eitherHandler(op.event(), left, right)
	if handler.IsNil() {
		t.failEither(at, "perform arithmetic on", isLeftNumber, left, right)
	}
	return t.callHook(at, handler, left, right)
}

func (t *Thread) eitherHandler(event string, left, right Value) Value {
	if handler := t.MetaField(left, event); !handler.IsNil() {
		return handler
	}
	return t.MetaField(right, event)
}

func (t *Thread) failEither(at *site, action string, isLeftFine bool, left, right Value) {
	if isLeftFine {
		t.failOperand(at, 1, action, right)
	}
	t.failOperand(at, 0, action, left)
}

// sharedHandler returns the metamethod for a comparison, which both sides must have.
func (t *Thread) sharedHandler(event string, left, right Value) Value {
	if handler := t.MetaField(left, event); handler.Is(t.MetaField(right, event)) {
		return handler
	}
	return Value{}
}

func (t *Thread) equal(at *site, left, right Value) bool {
	if left.kind != KindTable || right.kind != KindTable || left == right {
		t.spendAt(at, len(left.Text())/bytesPerStep)
		return left.Is(right)
	}
	handler := t.sharedHandler("__eq", left, right)
	return !handler.IsNil() && t.callHook(at, handler, left, right).Truth()
}

// Less is left < right.
func (t *Thread) Less(left, right Value) bool { return t.less(nil, left, right) }

func (t *Thread) less(at *site, left, right Value) bool {
	switch {
	case left.kind != right.kind:
	case left.kind == KindNumber:
		return left.Float() < right.Float()
	case left.kind == KindString:
		t.spendAt(at, len(left.Text())/bytesPerStep)
		return left.Text() < right.Text()
	default:
		if handler := t.sharedHandler("__lt", left, right); !handler.IsNil() {
			return t.callHook(at, handler, left, right).Truth()
		}
	}
	return t.failOrder(at, left, right)
}

func (t *Thread) lessOrEqual(at *site, left, right Value) bool {
	switch {
	case left.kind != right.kind:
		return t.failOrder(at, left, right)
	case left.kind == KindNumber:
		return left.Float() <= right.Float()
	}
	if handler := t.sharedHandler("__le", left, right); !handler.IsNil() {
		return t.callHook(at, handler, left, right).Truth()
	}
	return !t.less(at, right, left)
}

func (t *Thread) failOrder(at *site, left, right Value) bool {
	if left.kind == right.kind {
		t.failAt(at, "attempt to compare two %s values", left.kind)
	}
	t.failAt(at, "attempt to compare %s with %s", left.kind, right.kind)
	return false
}

func (t *Thread) length(at *site, value Value) Value {
	if table := value.Table(); table != nil {
		return Int(table.Len())
	}
	if value.kind != KindString {
		t.failOperand(at, 0, "get length of", value)
	}
	return Int(len(value.Text()))
}

func isText(value Value) bool { return value.kind == KindString || value.kind == KindNumber }

// concatenate joins the values from start on, from the right, and pops them.
// sites[i] is the operator after the value i.
func (t *Thread) concatenate(sites []*site, start int) Value {
	for last := len(t.stack) - 1; last > start; last = len(t.stack) - 1 {
		first := last - 1
		at, left, right := sites[first-start], t.stack[first], t.stack[last]
		var joined Value
		if isText(left) && isText(right) {
			for first > start && isText(t.stack[first-1]) {
				first--
			}
			joined = t.join(at, t.stack[first:])
		} else if handler := t.eitherHandler("__concat", left, right); !handler.IsNil() {
			joined = t.callHook(at, handler, left, right)
		} else {
			t.failEither(at, "concatenate", isText(left), left, right)
		}
		t.stack = append(t.stack[:first], joined)
	}
	return t.popFirst(start)
}

func (t *Thread) join(at *site, parts []Value) Value {
	size := 0
	for _, part := range parts {
		if size += len(part.Text()); part.kind == KindNumber {
			size += numberDigits
		}
	}
	if size > MaxStringBytes {
		t.failAt(at, tooLongComplaint)
	}
	t.Reserve(size)
	text := make([]byte, 0, size)
	for _, part := range parts {
		if part.kind == KindNumber {
			text = AppendNumber(text, part.Float())
		} else {
			text = append(text, part.Text()...)
		}
	}
	return OwnedString(text)
}
