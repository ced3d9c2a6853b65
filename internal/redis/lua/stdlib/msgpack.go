package stdlib

import (
	"math"

	"keyway/internal/redis/lua"
)

// MessagePack's tags. Those of one family follow each other by width.
const (
	tagFixMap   = 0x80
	tagFixArray = 0x90
	tagFixText  = 0xA0
	tagNil      = 0xC0
	tagFalse    = 0xC2
	tagTrue     = 0xC3
	tagFloat32  = 0xCA
	tagFloat64  = 0xCB
	tagUint8    = 0xCC
	tagInt8     = 0xD0
	tagText8    = 0xD9
	tagArray16  = 0xDC
	tagMap16    = 0xDE
	tagNegative = 0xE0
)

const (
	// maxPackDepth is cmsgpack's: a table below it is packed as nil.
	maxPackDepth   = 16
	maxUnpackDepth = 4000
)

func messagePackTable() *lua.Table {
	table := Library{
		"pack":         packMessages,
		"unpack":       func(c lua.Call) { unpackMessages(c, 0, 0) },
		"unpack_one":   func(c lua.Call) { unpackMessages(c, 1, c.IntOr(2, 0)) },
		"unpack_limit": func(c lua.Call) { unpackMessages(c, c.Int(2), c.IntOr(3, 0)) },
	}.Table()
	table.SetField("_NAME", lua.String("cmsgpack"))
	table.SetField("_VERSION", lua.String("lua-cmsgpack 0.4.0"))
	return table
}

type packer struct {
	thread *lua.Thread
	bytes  []byte
}

func packMessages(c lua.Call) {
	c.Require(len(c.Args) > 0, 0, "MessagePack pack needs input.")
	p := packer{thread: c.Thread}
	for _, value := range c.Args {
		p.value(value, 0)
	}
	c.Push(lua.OwnedString(p.bytes))
}

// head writes a tag and a big-endian number of some width.
func (p *packer) head(tag byte, number uint64, width int) {
	p.bytes = append(p.thread.Grow(p.bytes, 1+width), tag)
	for width--; width >= 0; width-- {
		p.bytes = append(p.bytes, byte(number>>(8*width)))
	}
}

// narrowest writes a number with the first tag of a family, from width on, that
// holds magnitude.
func (p *packer) narrowest(tag byte, width int, number, magnitude uint64) {
	for ; magnitude>>(8*width) != 0; width *= 2 {
		tag++
	}
	p.head(tag, number, width)
}

// length writes a count, within fixTag if it is below fixLimit.
func (p *packer) length(count int, fixTag byte, fixLimit int, tag byte, width int) {
	if count < fixLimit {
		p.head(fixTag|byte(count), 0, 0)
	} else {
		p.narrowest(tag, width, uint64(count), uint64(count))
	}
}

func (p *packer) value(value lua.Value, depth int) {
	switch kind := value.Kind(); {
	case kind == lua.KindString:
		p.length(len(value.Text()), tagFixText, 32, tagText8, 1)
		p.bytes = p.thread.Append(p.bytes, value.Text())
	case kind == lua.KindNumber:
		p.number(value.Float())
	case kind == lua.KindBool && value.Truth():
		p.head(tagTrue, 0, 0)
	case kind == lua.KindBool:
		p.head(tagFalse, 0, 0)
	case kind == lua.KindTable && depth < maxPackDepth:
		p.table(value.Table(), depth+1)
	default:
		p.head(tagNil, 0, 0)
	}
}

func (p *packer) number(number float64) {
	switch whole := lua.Truncate(number); {
	case float64(whole) != number && float64(float32(number)) == number:
		p.head(tagFloat32, uint64(math.Float32bits(float32(number))), 4)
	case float64(whole) != number:
		p.head(tagFloat64, math.Float64bits(number), 8)
	case -32 <= whole && whole <= math.MaxInt8:
		p.head(byte(whole), 0, 0)
	case whole > 0:
		p.narrowest(tagUint8, 1, uint64(whole), uint64(whole))
	default:
		p.narrowest(tagInt8, 1, uint64(whole), uint64(^whole)<<1)
	}
}

func (p *packer) table(table *lua.Table, depth int) {
	count, largest, onlyIndexes := census(p.thread, table)
	if onlyIndexes && largest == count {
		p.length(count, tagFixArray, 16, tagArray16, 2)
		for i := range count {
			p.value(table.At(i+1), depth)
		}
		return
	}
	p.length(count, tagFixMap, 16, tagMap16, 2)
	for key, value := range table.All(p.thread) {
		p.value(key, depth)
		p.value(value, depth)
	}
}

type unpacker struct {
	thread     *lua.Thread
	data, rest string
}

// unpackMessages with no limit and no offset returns all values. Otherwise the
// next offset comes first, or -1 at the end.
func unpackMessages(c lua.Call, limit, offset int) {
	data := c.Text(1)
	switch {
	case offset < 0 || limit < 0:
		c.Failf("Invalid request to unpack with offset of %d and limit of %d.", offset, len(data))
	case offset > len(data):
		c.Failf("Start offset %d greater than input length %d.", offset, len(data))
	}
	wantsAll := limit == 0 && offset == 0
	u := unpacker{c.Thread, data, data[offset:]}
	var values []lua.Value
	for u.rest != "" && (wantsAll || len(values) < limit) {
		if !c.HasRoom(len(values) + 1) {
			c.Failf("stack overflow (too many return values at once; use unpack_one or unpack_limit instead.)")
		}
		values = append(values, u.value(0))
	}
	switch {
	case wantsAll:
	case u.rest == "":
		c.Push(lua.Int(-1))
	default:
		c.Push(lua.Int(len(data) - len(u.rest)))
	}
	c.Return(values...)
}

func (u *unpacker) take(size uint64) (taken string) {
	if size > uint64(len(u.rest)) {
		u.thread.Failf("Missing bytes in input.")
	}
	taken, u.rest = u.rest[:size], u.rest[size:]
	return taken
}

func (u *unpacker) unsigned(width uint64) (number uint64) {
	for _, b := range []byte(u.take(width)) {
		number = number<<8 | uint64(b)
	}
	return number
}

func (u *unpacker) value(depth int) lua.Value {
	if u.thread.Spend(1); depth > maxUnpackDepth {
		u.thread.Failf("stack overflow (MessagePack nested deeper than %d levels)", maxUnpackDepth)
	}
	switch tag := u.unsigned(1); {
	case tag < tagFixMap || tag >= tagNegative:
		return lua.Int(int(int8(tag)))
	case tag < tagFixArray:
		return u.pairs(tag-tagFixMap, depth+1)
	case tag < tagFixText:
		return u.elements(tag-tagFixArray, depth+1)
	case tag < tagNil:
		return part(u.thread, u.data, u.take(tag-tagFixText))
	case tag == tagNil:
		return lua.Nil()
	case tag == tagFalse || tag == tagTrue:
		return lua.Bool(tag == tagTrue)
	case tag == tagFloat32:
		return lua.Number(float64(math.Float32frombits(uint32(u.unsigned(4)))))
	case tag == tagFloat64:
		return lua.Number(math.Float64frombits(u.unsigned(8)))
	case tag-tagUint8 < 4: // Redis, too, reads the largest of these as negative.
		return lua.Int(int(u.unsigned(1 << (tag - tagUint8))))
	case tag-tagInt8 < 4:
		return lua.Int(int(signExtend(u.unsigned(1<<(tag-tagInt8)), 1<<(tag-tagInt8))))
	case tag-tagText8 < 3:
		return part(u.thread, u.data, u.take(u.unsigned(1<<(tag-tagText8))))
	case tag-tagArray16 < 2:
		return u.elements(u.unsigned(2<<(tag-tagArray16)), depth+1)
	case tag-tagMap16 < 2:
		return u.pairs(u.unsigned(2<<(tag-tagMap16)), depth+1)
	}
	u.thread.Failf("Bad data format in input.")
	return lua.Nil()
}

// elements grows the table as values are read, never from the declared count.
func (u *unpacker) elements(count uint64, depth int) lua.Value {
	table := u.thread.NewTable()
	for i := range int(count) {
		table.Set(u.thread, lua.Int(i+1), u.value(depth))
	}
	return table.Value()
}

func (u *unpacker) pairs(count uint64, depth int) lua.Value {
	table := u.thread.NewTable()
	for range count {
		u.thread.RawSet(table, u.value(depth), u.value(depth))
	}
	return table.Value()
}
