package rdb

import (
	"fmt"
	"math"
)

// Transcode reads a value, writes it in a type that loads in the target
// version, and returns that type. If there is none, the fault is [ErrUnsupported].
//
// An older stream keeps its entries, groups and pending entries, and lacks the
// statistics and the memory of XADD IDMP that its version does not have.
func (r *Reader) Transcode(w *Writer, valueType Type, target Version) Type {
	var elements Writer // They are counted first.
	count, plain := 0, valueType
	switch valueType.Family() {
	case FamilyString:
		w.String(r.String())
		return TypeString
	case FamilyStream:
		return r.transcodeStream(w, valueType, target)
	case FamilyHash:
		return r.transcodeHash(w, valueType, target)
	case FamilyList, FamilySet:
		if plain = TypeList; valueType.Family() == FamilySet {
			plain = TypeSet
		}
		r.Elements(valueType, func(element []byte) {
			elements.String(element)
			count++
		})
	case FamilySortedSet:
		plain = TypeSortedSet
		r.Scored(valueType, func(member []byte, score float64) {
			elements.String(member)
			elements.Double(score)
			count++
		})
	default:
		r.Refuse(fmt.Errorf("%w: %v has no form in RDB version %d", ErrUnsupported, valueType, target))
	}
	w.Length(uint64(count))
	w.Raw(elements.Bytes)
	return plain
}

// CheckStream passes over a stream, and says why the target version cannot hold it.
// That is no fault of the reader, which can go on.
func (r *Reader) CheckStream(valueType Type, target Version) (unfit error) {
	streamCopier{r: r, from: valueType, to: streamTypeFor(valueType, target), refuse: func(reason error) { unfit = reason }}.copyStream()
	return unfit
}

func (r *Reader) transcodeStream(w *Writer, from Type, target Version) Type {
	to := streamTypeFor(from, target)
	streamCopier{r, w, from, to, r.Refuse}.copyStream()
	return to
}

func streamTypeFor(from Type, target Version) Type {
	to := TypeStream
	for _, newer := range []Type{TypeStream2, TypeStream3, TypeStream4, TypeStream5} {
		if newer <= from && newer.LoadsIn(target) {
			to = newer
		}
	}
	return to
}

func (r *Reader) transcodeHash(w *Writer, from Type, target Version) Type {
	var fields Writer // in Valkey's type, which needs nothing known in advance
	count, earliest, expires := 0, int64(math.MaxInt64), false
	r.Fields(from, func(field, value []byte, deadlineMillis int64) {
		fields.String(field)
		fields.String(value)
		fields.Uint64(uint64(deadlineMillis))
		if count++; deadlineMillis != Unset {
			earliest, expires = min(earliest, deadlineMillis), true
		}
	})
	held := NewReader(fields.Bytes)
	switch {
	case !expires:
		w.Length(uint64(count))
		for range count {
			w.String(held.String())
			w.String(held.String())
			held.Uint64()
		}
		return TypeHash
	case TypeHashExpiringValkey.LoadsIn(target):
		w.Length(uint64(count))
		w.Raw(fields.Bytes)
		return TypeHashExpiringValkey
	case !TypeHashExpiring.LoadsIn(target):
		r.Refuse(fmt.Errorf("%w: a hash whose fields expire needs Redis 7.4 or Valkey 9", ErrUnsupported))
	}
	w.ExpiringHash(earliest, count)
	for range count {
		w.ExpiringField(earliest, held.String(), held.String(), int64(held.Uint64()))
	}
	return TypeHashExpiring
}
