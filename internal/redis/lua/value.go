package lua

import (
	"fmt"
	"math"
	"unsafe"
)

// Kind is a value's type.
type Kind uint8

// The kinds. The only userdata is [Null].
const (
	KindNil Kind = iota
	KindBool
	KindNumber
	KindString
	KindTable
	KindFunction
	KindCoroutine
	KindUserdata
	// kindCell marks the stack slot of a local variable that a closure shares.
	kindCell
)

func (k Kind) String() string {
	return [...]string{"nil", "boolean", "number", "string", "table", "function", "thread", "userdata", "cell"}[k]
}

// Value is any Lua value; the zero Value is nil. It is a tagged union because an
// interface would allocate for every number and string. Only this file looks
// behind the pointer, and always checks the kind first.
type Value struct {
	pointer unsafe.Pointer
	bits    uint64 // a number, a boolean, or a string's length
	kind    Kind
}

// Nil returns nil.
func Nil() Value { return Value{} }

// Null returns the userdata that stands for JSON's null.
func Null() Value { return Value{kind: KindUserdata} }

// Bool returns a boolean.
func Bool(truth bool) Value {
	if truth {
		return Value{kind: KindBool, bits: 1}
	}
	return Value{kind: KindBool}
}

// Number returns a number.
func Number(number float64) Value { return Value{kind: KindNumber, bits: math.Float64bits(number)} }

// Int returns a number.
func Int(number int) Value { return Number(float64(number)) }

// String returns a string.
func String(text string) Value {
	return Value{unsafe.Pointer(unsafe.StringData(text)), uint64(len(text)), KindString}
}

// OwnedString returns a string of bytes that will never be changed again.
func OwnedString(text []byte) Value {
	return Value{unsafe.Pointer(unsafe.SliceData(text)), uint64(len(text)), KindString}
}

// Value returns the table as a value.
func (t *Table) Value() Value { return Value{pointer: unsafe.Pointer(t), kind: KindTable} }

// Value returns the function as a value.
func (f *Function) Value() Value { return Value{pointer: unsafe.Pointer(f), kind: KindFunction} }

// Value returns the coroutine as a value.
func (c *Coroutine) Value() Value { return Value{pointer: unsafe.Pointer(c), kind: KindCoroutine} }

func newCell(content Value) Value { return Value{pointer: unsafe.Pointer(&content), kind: kindCell} }

// Kind returns the value's type.
func (v Value) Kind() Kind { return v.kind }

// IsNil reports whether the value is nil.
func (v Value) IsNil() bool { return v.kind == KindNil }

// Truth is false for nil and false alone.
func (v Value) Truth() bool { return v.kind > KindBool || v.bits != 0 }

// Float returns the number in a value of [KindNumber].
func (v Value) Float() float64 { return math.Float64frombits(v.bits) }

// Text returns a string's bytes, and "" for other kinds.
func (v Value) Text() string {
	if v.kind != KindString {
		return ""
	}
	return unsafe.String((*byte)(v.pointer), v.bits)
}

// Table returns the table, or nil for other kinds.
func (v Value) Table() *Table { return (*Table)(v.pointerIf(KindTable)) }

// Function returns the function, or nil for other kinds.
func (v Value) Function() *Function { return (*Function)(v.pointerIf(KindFunction)) }

// Coroutine returns the coroutine, or nil for other kinds.
func (v Value) Coroutine() *Coroutine { return (*Coroutine)(v.pointerIf(KindCoroutine)) }

func (v Value) cell() *Value { return (*Value)(v.pointerIf(kindCell)) }

func (v Value) pointerIf(kind Kind) unsafe.Pointer {
	if v.kind != kind {
		return nil
	}
	return v.pointer
}

// Is reports whether two values are equal without the help of a metatable.
func (v Value) Is(other Value) bool {
	switch {
	case v.kind != other.kind:
		return false
	case v.kind == KindNumber:
		return v.Float() == other.Float()
	case v.kind == KindString:
		return v.Text() == other.Text()
	}
	return v == other
}

// ToNumber converts as arithmetic does: a number, or a string that spells one.
func (v Value) ToNumber() (number float64, ok bool) {
	if v.kind == KindString {
		return ParseNumber(v.Text())
	}
	return v.Float(), v.kind == KindNumber
}

// ToText converts as concatenation does: a string or a number.
func (v Value) ToText() (text string, ok bool) {
	if v.kind == KindNumber {
		var scratch [MaxNumberBytes]byte
		return string(AppendNumber(scratch[:0], v.Float())), true
	}
	return v.Text(), v.kind == KindString
}

// String is tostring without the help of a metatable.
func (v Value) String() string {
	switch v.kind {
	case KindNil:
		return "nil"
	case KindBool:
		return fmt.Sprint(v.Truth())
	case KindNumber, KindString:
		text, _ := v.ToText()
		return text
	case KindUserdata:
		return "userdata: (nil)"
	}
	return fmt.Sprintf("%s: %p", v.kind, v.pointer)
}
