package rdb

import (
	"math"

	"keyway/internal/redis/resp"
)

// Fields is [Reader.Elements] for a hash. A field's deadline may be [Unset].
func (r *Reader) Fields(valueType Type, visit func(field, value []byte, deadlineMillis int64)) {
	switch valueType {
	case TypeHashExpiring:
		earliest := r.Uint64()
		for range r.Each() {
			deadline := int64(Unset)
			if distance := r.Length(); distance != 0 {
				deadline = r.deadline(earliest + distance - 1)
			}
			visit(r.String(), r.String(), deadline)
		}
	case TypeHashExpiringListpack:
		r.Uint64() // the earliest deadline
		r.packedFields(visit)
	case TypeHashExpiringValkey:
		for range r.Each() {
			field, value, deadline := r.String(), r.String(), r.Uint64()
			if int64(deadline) == Unset {
				visit(field, value, Unset)
			} else {
				visit(field, value, r.deadline(deadline))
			}
		}
	default:
		r.pairs(valueType, func(field, value []byte) { visit(field, value, Unset) })
	}
}

func (r *Reader) deadline(millis uint64) int64 {
	if millis > math.MaxInt64 {
		r.Fail()
		return Unset
	}
	return int64(millis)
}

// packedFields reads a listpack of field, value and deadline, which is 0 for none.
func (r *Reader) packedFields(visit func(field, value []byte, deadlineMillis int64)) {
	var pair [2][]byte
	held := 0
	r.listpackElements(func(element []byte) {
		if held < len(pair) {
			pair[held] = append(pair[held][:0], element...)
			held++
			return
		}
		held = 0
		switch deadline, ok := resp.ParseInt(element); {
		case !ok || deadline < 0:
			r.Fail()
		case deadline == 0:
			visit(pair[0], pair[1], Unset)
		default:
			visit(pair[0], pair[1], deadline)
		}
	})
	if held != 0 {
		r.Fail()
	}
}

// ExpiringHash begins a value of [TypeHashExpiring]. No field's deadline may be
// before earliestMillis.
func (w *Writer) ExpiringHash(earliestMillis int64, fields int) {
	w.Uint64(uint64(earliestMillis))
	w.Length(uint64(fields))
}

// ExpiringField writes one field of such a value. Its deadline may be [Unset].
func (w *Writer) ExpiringField(earliestMillis int64, field, value []byte, deadlineMillis int64) {
	if deadlineMillis == Unset {
		w.Length(0)
	} else {
		w.Length(uint64(deadlineMillis-earliestMillis) + 1)
	}
	w.String(field)
	w.String(value)
}
