package dict

import (
	"keyway/backend/internal/container/paged"
	"keyway/internal/redis/rdb"
)

// A dict is frozen as the keyspace is: freezing flips its color, and a pair in the
// other color has yet to be written. Such a pair is copied aside before it changes.

const (
	colorBit = 1 << 31
	// A slice ends at about so many pairs or bytes.
	pairsPerSlice = 128
	bytesPerSlice = 64 << 10
)

// Freeze returns a function that writes the number of pairs and then, a slice for
// each call, every pair as it is now. It must be called until it has no more.
func (d *Dict) Freeze(encode func(*rdb.Writer, *Pair)) func(*rdb.Writer) (more bool) {
	d.color ^= colorBit
	d.setAside = new(paged.Array[*Pair])
	count, hasBegun, isWalked, cursor := d.Len(), false, false, uint64(0)
	return func(w *rdb.Writer) bool {
		if !hasBegun {
			w.Length(uint64(count))
			hasBegun = true
		}
		left, endBytes := pairsPerSlice, len(w.Bytes)+bytesPerSlice
		visit := func(pair *Pair) {
			if left--; d.recolor(pair) {
				encode(w, pair)
			}
		}
		for left > 0 && len(w.Bytes) < endBytes {
			switch {
			case d.setAside.Len() > 0:
				encode(w, d.setAside.Pop())
				left--
			case isWalked:
				d.setAside = nil
				return false
			default:
				cursor = d.table.Scan(cursor, 1, visit)
				isWalked = cursor == 0
			}
		}
		return true
	}
}

// recolor reports whether the pair was in the other color.
func (d *Dict) recolor(pair *Pair) bool {
	if pair.head&colorBit == d.color {
		return false
	}
	pair.head ^= colorBit
	return true
}

// BeforeChange must precede a change to the bytes of a pair's value.
func (d *Dict) BeforeChange(pair *Pair) {
	if d.setAside != nil && d.recolor(pair) {
		d.setAside.Push(makePair(pair.Key(), pair.Value()))
	}
}
