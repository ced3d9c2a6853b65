package lua

import "fmt"

// maxValues bounds the values that a library function returns, as in Lua 5.1.
const maxValues = 8000

// Call is what a function written in Go is given. Its methods number the
// arguments from 1, and raise Lua's errors for the ones that do not fit.
type Call struct {
	*Thread
	// Args is valid until the function returns, and must not be changed.
	Args []Value
}

// Arg returns an argument, or nil if it is missing.
func (c Call) Arg(number int) Value {
	if number > len(c.Args) {
		return Value{}
	}
	return c.Args[number-1]
}

// Any returns an argument that must not be missing.
func (c Call) Any(number int) Value {
	c.Require(number <= len(c.Args), number, "value expected")
	return c.Args[number-1]
}

// Number returns an argument that must be, or spell, a number.
func (c Call) Number(number int) float64 {
	arg := c.Arg(number)
	c.SpendBytes(len(arg.Text()))
	value, ok := arg.ToNumber()
	if !ok {
		c.failKind(number, KindNumber)
	}
	return value
}

// Long is [Call.Number] without the fraction.
func (c Call) Long(number int) int { return int(Truncate(c.Number(number))) }

// LongOr is [Call.Long] for an optional argument.
func (c Call) LongOr(number, otherwise int) int {
	if c.Arg(number).IsNil() {
		return otherwise
	}
	return c.Long(number)
}

// Int is [Call.Long] cut to 32 bits, as Lua 5.1 takes most integers.
func (c Call) Int(number int) int { return int(int32(c.Long(number))) }

// IntOr is [Call.Int] for an optional argument.
func (c Call) IntOr(number, otherwise int) int { return int(int32(c.LongOr(number, otherwise))) }

// Text returns an argument that must be a string or a number.
func (c Call) Text(number int) string {
	text, ok := c.Arg(number).ToText()
	if !ok {
		c.failKind(number, KindString)
	}
	return text
}

// TextOr is [Call.Text] for an optional argument.
func (c Call) TextOr(number int, otherwise string) string {
	if c.Arg(number).IsNil() {
		return otherwise
	}
	return c.Text(number)
}

// Table returns an argument that must be a table.
func (c Call) Table(number int) *Table { return c.OfKind(number, KindTable).Table() }

// OfKind returns an argument that must be of one kind.
func (c Call) OfKind(number int, kind Kind) Value {
	arg := c.Arg(number)
	if arg.kind != kind {
		c.failKind(number, kind)
	}
	return arg
}

// failKind raises the error for an argument of the wrong kind.
func (c Call) failKind(number int, wanted Kind) {
	got := "no value"
	if number <= len(c.Args) {
		got = c.Arg(number).kind.String()
	}
	c.FailArg(number, fmt.Sprintf("%s expected, got %s", wanted, got))
}

// Require raises an error about an argument unless a condition holds.
func (c Call) Require(condition bool, number int, complaint string) {
	if !condition {
		c.FailArg(number, complaint)
	}
}

// FailArg raises an error about an argument, naming the function as its caller did.
func (c Call) FailArg(number int, complaint string) {
	callee := operand{name: "?"}
	if from := c.caller(); from != nil && from.operands[0].role != unnamed {
		callee = from.operands[0]
	}
	if callee.role == method {
		if number--; number == 0 {
			c.Failf("calling '%s' on bad self (%s)", callee.name, complaint)
		}
	}
	c.Failf("bad argument #%d to '%s' (%s)", number, callee.name, complaint)
}

// HasRoom reports whether the function may return that many values.
func (c Call) HasRoom(results int) bool { return results <= maxValues-len(c.Args) }
