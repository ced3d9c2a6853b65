package difftest

import (
	"bytes"
	"slices"

	"keyway/internal/redis/resp"
)

// rule reports whether two replies that differ in their bytes still agree. It is
// asked only if both are of one kind, and neither is an error or a push.
type rule func(want, got resp.Value) bool

func (s step) agrees(want, got []resp.Value) bool {
	return slices.EqualFunc(want, got, func(want, got resp.Value) bool {
		return exact(want, got) ||
			s.rule != nil && want.Kind == got.Kind && want.Err() == nil && want.Kind != resp.KindPush && s.rule(want, got)
	})
}

func exact(want, got resp.Value) bool { return bytes.Equal(want.Raw, got.Raw) }

// unordered takes the elements as a multiset.
func unordered(want, got resp.Value) bool { return sameGroups(want, got, 1) }

// unorderedPairs is unordered for a map, flattened or not.
func unorderedPairs(want, got resp.Value) bool { return sameGroups(want, got, 2) }

func sameGroups(want, got resp.Value, size int) bool {
	sorted := func(elements []resp.Value) (groups []string) {
		for group := range slices.Chunk(elements, size) {
			var raw []byte
			for _, element := range group {
				raw = append(raw, element.Raw...)
			}
			groups = append(groups, string(raw))
		}
		slices.Sort(groups)
		return groups
	}
	return len(want.Elements) > 0 && slices.Equal(sorted(want.Elements), sorted(got.Elements))
}

// wholeScan is for a scan that finishes in one call, and applies inner to what it found.
func wholeScan(inner rule) rule {
	return func(want, got resp.Value) bool {
		return len(got.Elements) == 2 && exact(want.Elements[0], got.Elements[0]) && inner(want.Elements[1], got.Elements[1])
	}
}

// inTransaction applies inner to each result of EXEC that is no error.
func inTransaction(inner rule) rule {
	return func(want, got resp.Value) bool {
		return len(want.Elements) > 0 && step{rule: inner}.agrees(want.Elements, got.Elements)
	}
}

// sameShape is for random choices: kinds, lengths and nulls agree at every depth.
func sameShape(want, got resp.Value) bool {
	return want.Kind == got.Kind && want.Null == got.Null && slices.EqualFunc(want.Elements, got.Elements, sameShape)
}

// sameKind leaves only the errors to compare.
func sameKind(want, got resp.Value) bool { return want.Null == got.Null }

// within is for times: positive integers may differ by up to tolerance.
func within(tolerance int64) rule {
	return func(want, got resp.Value) bool {
		return want.Int > 0 && got.Int > 0 && max(want.Int-got.Int, got.Int-want.Int) <= tolerance
	}
}
