package bloom

import (
	"slices"

	"keyway/internal/redis/rdb"
)

// A filter is stored as the value of a Redis module, so that Redis's tools can
// step over it. Each field follows a tag that gives its kind.
//
//	module ID | expansion | items | first capacity | first probes | layers | bits ... | end
const (
	// ModuleName is the type by which files know a filter.
	ModuleName = "keywayBlm"
	// formatVersion must rise with any change to the fields, the sizes or the hashing.
	formatVersion = 1
)

// Dump implements [keyspace.Value].
func (f *Filter) Dump(w *rdb.Writer) rdb.Type {
	w.Length(rdb.ModuleID(ModuleName, formatVersion))
	for _, number := range []int{f.expansion, f.items, f.layers[0].capacity, f.layers[0].probes, len(f.layers)} {
		w.Length(rdb.ModuleUnsigned)
		w.Length(uint64(number))
	}
	for _, l := range f.layers {
		w.Length(rdb.ModuleString)
		w.String(l.bits)
	}
	w.Length(rdb.ModuleEnd)
	return rdb.TypeModule
}

// Restore reads what [Filter.Dump] wrote. The result is of use only if r has no fault.
func Restore(r *rdb.Reader) *Filter {
	require := func(condition bool) {
		if !condition {
			r.Fail()
		}
	}
	number := func() int {
		require(r.Length() == rdb.ModuleUnsigned)
		value := int(r.Length())
		require(value >= 0)
		return value
	}
	require(r.Length() == rdb.ModuleID(ModuleName, formatVersion))
	f := &Filter{expansion: number(), items: number()}
	next, layers := layer{capacity: number(), probes: number()}, number()
	require(layers > 0 && f.expansion <= MaxExpansion)
	for ; layers > 0 && r.Err() == nil; layers-- {
		require(r.Length() == rdb.ModuleString)
		next.bits = slices.Clone(r.String())
		size, ok := next.plannedBytes()
		require(ok && size == len(next.bits))
		f.push(next)
		next = f.nextLayer()
	}
	require(r.Length() == rdb.ModuleEnd && f.items <= f.capacity)
	return f
}
