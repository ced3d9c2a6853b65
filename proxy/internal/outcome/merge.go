package outcome

import (
	"math"
	"slices"
)

// Values are the replies to several commands, or those of several shards to one.
type Values []Value

// FirstError returns the first error, if there is one.
func (values Values) FirstError() (reply Reply, found bool) {
	for _, value := range values {
		if !value.Succeeded() {
			return value.Reply(), true
		}
	}
	return Reply{}, false
}

// AnySucceeded reports whether some value is no error.
func (values Values) AnySucceeded() bool { return slices.ContainsFunc(values, Value.Succeeded) }

// Best prefers a success, then a shard's own error, to a failure to reach one.
func (values Values) Best() Reply {
	if index := slices.IndexFunc(values, Value.Succeeded); index >= 0 {
		return values[index].Reply()
	}
	return values[max(0, slices.IndexFunc(values, func(v Value) bool { return !v.Failure.Unanswered() }))].Reply()
}

// MergeChanges is the reply to a write that needs every shard that it was sent to.
func (values Values) MergeChanges() Reply {
	failure, failed := values.FirstError()
	switch {
	case !failed:
		return values[0].Reply()
	case slices.ContainsFunc(values, func(v Value) bool { return v.Succeeded() || v.Failure.MayHaveApplied() }):
		return failure.With(PartlyApplied)
	}
	return failure
}

// Sum adds up integers.
func (values Values) Sum() (total int64) {
	for _, value := range values {
		total += value.Int
	}
	return total
}

// Lowest returns the least of a number that each value holds.
func (values Values) Lowest(number func(Value) int64) int64 {
	least := int64(math.MaxInt64)
	for _, value := range values {
		least = min(least, number(value))
	}
	return least
}
