package stdlib

import (
	"encoding/binary"
	"math"
	"slices"
	"strings"

	"keyway/internal/redis/lua"
)

// structLibrary is Roberto Ierusalimschy's struct, for a 64-bit little-endian C.
func structLibrary() Library {
	return Library{"pack": packStruct, "unpack": unpackStruct, "size": sizeOfStruct}
}

const (
	maxIntegerBytes = 32
	nativeAlignment = 8
)

// layout reads a format string, member by member.
type layout struct {
	call        lua.Call
	rest        string
	isBigEndian bool
	alignment   int

	code byte
	size int // 0 for s and c0, whose size the data decides
}

func newLayout(c lua.Call) layout { return layout{call: c, rest: UntilNUL(c.Text(1)), alignment: 1} }

// next moves to the next member.
func (l *layout) next() bool {
	for l.rest != "" {
		l.call.Spend(1)
		switch l.code, l.rest = l.rest[0], l.rest[1:]; l.code {
		case ' ':
		case '<', '>':
			l.isBigEndian = l.code == '>'
		case '!':
			if l.alignment = l.count(nativeAlignment); l.alignment == 0 || l.alignment&(l.alignment-1) != 0 {
				l.call.Failf("alignment %d is not a power of 2", l.alignment)
			}
		default:
			l.size = l.memberSize()
			return true
		}
	}
	return false
}

func (l *layout) memberSize() int {
	switch l.code {
	case 's':
		return 0
	case 'b', 'B', 'x':
		return 1
	case 'h', 'H':
		return 2
	case 'f':
		return 4
	case 'l', 'L', 'T', 'd':
		return 8
	case 'c':
		return l.count(1)
	case 'i', 'I':
		size := l.count(4)
		if size > maxIntegerBytes {
			l.call.Failf("integral size %d is larger than limit of %d", size, maxIntegerBytes)
		}
		return size
	}
	l.call.FailArg(1, "invalid format option '"+string([]byte{l.code})+"'")
	return 0
}

func (l *layout) count(otherwise int) (count int) {
	if l.rest == "" || !isDigit(l.rest[0]) {
		return otherwise
	}
	for ; l.rest != "" && isDigit(l.rest[0]); l.rest = l.rest[1:] {
		if count = count*10 + int(l.rest[0]-'0'); count > math.MaxInt32 {
			l.call.Failf("integral size overflow")
		}
	}
	return count
}

// padding is what must come before the member at an offset.
func (l *layout) padding(offset int) int {
	if l.size == 0 || l.code == 'c' {
		return 0
	}
	unit := min(l.size, l.alignment)
	return (unit - offset&(unit-1)) & (unit - 1)
}

func packStruct(c lua.Call) {
	var packed []byte
	for l, number := newLayout(c), 2; l.next(); number++ {
		packed = c.Append(packed, strings.Repeat("\x00", l.padding(len(packed))))
		switch l.code {
		case 'x':
			packed, number = c.Append(packed, "\x00"), number-1
		case 's':
			packed = c.Append(c.Append(packed, structArg(c, number).Text(number)), "\x00")
		case 'c':
			text := structArg(c, number).Text(number)
			if c.Require(len(text) >= l.size, number+1, "string too short"); l.size > 0 {
				text = text[:l.size]
			}
			packed = c.Append(packed, text)
		default:
			packed = l.appendNumber(c.Grow(packed, l.size), structArg(c, number).Number(number))
		}
	}
	c.Push(lua.OwnedString(packed))
}

// structArg has errors call a missing argument nil, as Redis's struct.pack does.
func structArg(c lua.Call, number int) lua.Call {
	if number > len(c.Args) {
		c.Args = append(c.Args, lua.Nil())
	}
	return c
}

func (l *layout) appendNumber(packed []byte, number float64) []byte {
	var raw [maxIntegerBytes]byte
	switch l.code {
	case 'f':
		binary.LittleEndian.PutUint32(raw[:], math.Float32bits(float32(number)))
	case 'd':
		binary.LittleEndian.PutUint64(raw[:], math.Float64bits(number))
	default:
		binary.LittleEndian.PutUint64(raw[:], lua.TruncateUnsigned(number))
	}
	if l.isBigEndian {
		slices.Reverse(raw[:l.size])
	}
	return append(packed, raw[:l.size]...)
}

func (l *layout) readNumber(data string) float64 {
	var raw [maxIntegerBytes]byte
	if copy(raw[:], data[:l.size]); l.isBigEndian {
		slices.Reverse(raw[:l.size])
	}
	switch bits := binary.LittleEndian.Uint64(raw[:]); {
	case l.code == 'f':
		return float64(math.Float32frombits(uint32(bits)))
	case l.code == 'd':
		return math.Float64frombits(bits)
	case isLower(l.code):
		return float64(signExtend(bits, min(l.size, 8)))
	default:
		return float64(bits)
	}
}

func unpackStruct(c lua.Call) {
	l, data, offset := newLayout(c), c.Text(2), c.LongOr(3, 1)-1
	c.Require(offset != -1, 3, "offset must be 1 or greater")
	var values []lua.Value
	for ; l.next(); offset += l.size {
		offset += l.padding(offset)
		c.Require(0 <= offset && offset <= len(data)-l.size, 2, "data string too short")
		if !c.HasRoom(len(values) + 2) {
			c.Failf("stack overflow (too many results)")
		}
		switch rest := data[offset:]; l.code {
		case 'x':
		case 's':
			text, _, isEnded := strings.Cut(rest, "\x00")
			if c.SpendBytes(len(text)); !isEnded {
				c.Failf("unfinished string in data")
			}
			values, l.size = append(values, part(c.Thread, data, text)), len(text)+1
		case 'c':
			if l.size == 0 {
				values, l.size = popSize(c, values)
				c.Require(0 <= l.size && l.size <= len(rest), 2, "data string too short")
			}
			values = append(values, part(c.Thread, data, rest[:l.size]))
		default:
			values = append(values, lua.Number(l.readNumber(rest)))
		}
	}
	c.Return(append(values, lua.Int(offset+1))...)
}

// popSize takes the size of a c0 from the value before it.
func popSize(c lua.Call, values []lua.Value) (rest []lua.Value, size int) {
	if last := len(values) - 1; last >= 0 {
		if number, ok := values[last].ToNumber(); ok {
			return values[:last], int(lua.Truncate(number))
		}
	}
	c.Failf("format 'c0' needs a previous size")
	return nil, 0
}

func sizeOfStruct(c lua.Call) {
	size := 0
	for l := newLayout(c); l.next(); size += l.padding(size) + l.size {
		c.Require(l.code != 's', 1, "option 's' has no fixed size")
		c.Require(l.code != 'c' || l.size > 0, 1, "option 'c0' has no fixed size")
	}
	c.Push(lua.Int(size))
}
