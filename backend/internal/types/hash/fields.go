package hash

import (
	"iter"
	"slices"

	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/settings"
	"keyway/backend/internal/types/zset"
)

// Fields is how a command sees a hash, with or without deadlines. Its readers
// pass over the fields that are due: past their deadline, and not yet deleted.
// After a change, [Fields.Value] is what the key must hold.
type Fields struct {
	plain     *Hash
	expiring  *expiring // around plain, or nil
	nowMillis int64
	limits    settings.Packing
}

// Of returns the fields of a value as they are at nowMillis. A nil value has none.
func Of(value keyspace.Value, nowMillis int64, limits settings.Packing) (Fields, error) {
	f := Fields{nowMillis: nowMillis, limits: limits}
	switch value := value.(type) {
	case *Hash:
		f.plain = value
	case *expiring:
		f.plain, f.expiring = value.Hash, value
	case nil:
		f.plain = new(Hash)
	default:
		return f, keyspace.ErrWrongType
	}
	return f, nil
}

// Value returns the hash in the form that suits it now.
func (f *Fields) Value() keyspace.Value {
	if f.hasDeadlines() {
		return f.expiring
	}
	return f.plain
}

func (f *Fields) hasDeadlines() bool { return f.expiring != nil && f.expiring.deadlines.Len() > 0 }

// HasDue reports whether any field is due.
func (f *Fields) HasDue() bool { return f.hasDeadlines() && int64(f.expiring.soonest) < f.nowMillis }

// IsDue reports whether field is.
func (f *Fields) IsDue(field []byte) bool {
	if !f.HasDue() {
		return false
	}
	deadline := f.Deadline(field)
	return deadline != keyspace.NoDeadline && int64(deadline) < f.nowMillis
}

// Due returns copies of at most limit fields that are due.
func (f *Fields) Due(limit int) (fields [][]byte) {
	span := f.expiring.dueSpan(f.nowMillis).Limit(zset.Ascending, 0, limit)
	for field := range f.expiring.deadlines.Range(span, zset.Ascending) {
		fields = append(fields, slices.Clone(field))
	}
	return fields
}

// Deadline returns when a field expires, or [keyspace.NoDeadline].
func (f *Fields) Deadline(field []byte) keyspace.Deadline {
	if f.expiring == nil {
		return keyspace.NoDeadline
	}
	return f.expiring.deadline(field)
}

// SetDeadline changes when a field expires. The field must exist.
func (f *Fields) SetDeadline(field []byte, deadline keyspace.Deadline) {
	if f.expiring == nil {
		if deadline == keyspace.NoDeadline {
			return
		}
		f.expiring = &expiring{Hash: f.plain}
	}
	f.expiring.setDeadline(field, deadline, f.limits)
}

// Set stores a field with a deadline, which may be [keyspace.KeepDeadline], and
// reports whether the field is new.
func (f *Fields) Set(field, value []byte, deadline keyspace.Deadline) (added bool) {
	if deadline != keyspace.KeepDeadline {
		f.SetDeadline(field, deadline)
	}
	return f.plain.Set(field, value, f.limits)
}

// Delete removes a field, and reports whether it was there.
func (f *Fields) Delete(field []byte) bool {
	f.SetDeadline(field, keyspace.NoDeadline)
	return f.plain.Delete(field)
}

// Len returns the number of fields.
func (f *Fields) Len() int {
	if f.HasDue() {
		return f.plain.Len() - f.expiring.dueSpan(f.nowMillis).Len()
	}
	return f.plain.Len()
}

// Get returns a field's value.
func (f *Fields) Get(field []byte) (value []byte, found bool) {
	if f.IsDue(field) {
		return nil, false
	}
	return f.plain.Get(field)
}

// All yields every field with its value.
func (f *Fields) All() iter.Seq2[[]byte, []byte] {
	if !f.HasDue() {
		return f.plain.All()
	}
	held := *f // Only a copy escapes, so other hashes are read without allocating.
	return func(yield func(field, value []byte) bool) {
		held.plain.All()(func(field, value []byte) bool { return held.IsDue(field) || yield(field, value) })
	}
}

// Pick is [Hash.Pick]. While fields are due, it takes time for every field.
func (f *Fields) Pick(count int) iter.Seq2[[]byte, []byte] {
	if !f.HasDue() {
		return f.plain.Pick(count)
	}
	living, limits := new(Hash), f.limits
	for field, value := range f.All() {
		living.Set(field, value, limits)
	}
	return living.Pick(count)
}

// Scan is [Hash.Scan].
func (f *Fields) Scan(cursor uint64, count int, visit func(field, value []byte)) (next uint64) {
	if !f.HasDue() {
		return f.plain.Scan(cursor, count, visit)
	}
	held := *f
	return f.plain.Scan(cursor, count, func(field, value []byte) {
		if !held.IsDue(field) {
			visit(field, value)
		}
	})
}
