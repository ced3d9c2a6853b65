package bitmap

import "math"

// Field is an integer inside a bitmap, most significant bit first. It is 1 to 64
// bits wide if it is signed, and up to 63 if not.
type Field struct {
	Offset, Width int
	Signed        bool
}

// Overflow says what becomes of a value that a field cannot hold.
type Overflow uint8

// The choices.
const (
	Wrap Overflow = iota
	Saturate
	Fail
)

// EndBytes is the length that a bitmap needs to hold the field.
func (f Field) EndBytes() int { return (f.Offset + f.Width + 7) / 8 }

// Get reads the field.
func (f Field) Get(data []byte) (value int64) {
	for i := range f.Width {
		value = value<<1 | int64(Get(data, f.Offset+i))
	}
	return f.wrap(value)
}

// Set writes the field, which must lie inside data.
func (f Field) Set(data []byte, value int64) {
	for i := range f.Width {
		Set(data, f.Offset+i, int(value>>(f.Width-1-i)&1))
	}
}

// Fit returns what assigning value stores. ok is false if that fails.
func (f Field) Fit(value int64, overflow Overflow) (stored int64, ok bool) {
	_, most := f.limits()
	// Redis takes two kinds of negative value for too high: any in an unsigned
	// field, and one whose distance from the maximum overflows.
	return f.settle(value, !f.Signed || most-value < 0, overflow)
}

// Sum returns what adding step to the field's value stores.
func (f Field) Sum(value, step int64, overflow Overflow) (stored int64, ok bool) {
	sum := value + step
	if sum < value != (step < 0) {
		return f.resolve(sum, step > 0, overflow)
	}
	return f.settle(sum, step > 0, overflow)
}

func (f Field) settle(value int64, upwards bool, overflow Overflow) (stored int64, ok bool) {
	if f.wrap(value) == value {
		return value, true
	}
	return f.resolve(value, upwards, overflow)
}

// resolve deals with a value that is out of range.
func (f Field) resolve(value int64, upwards bool, overflow Overflow) (stored int64, ok bool) {
	least, most := f.limits()
	switch {
	case overflow != Saturate:
		return f.wrap(value), overflow == Wrap
	case upwards:
		return most, true
	default:
		return least, true
	}
}

func (f Field) limits() (least, most int64) {
	if f.Signed {
		return math.MinInt64 >> (wordBits - f.Width), math.MaxInt64 >> (wordBits - f.Width)
	}
	return 0, math.MaxInt64 >> (wordBits - 1 - f.Width)
}

// wrap keeps the bits of value that the field has room for.
func (f Field) wrap(value int64) int64 {
	unused := wordBits - f.Width
	if f.Signed {
		return value << unused >> unused
	}
	return int64(uint64(value) << unused >> unused)
}
