package proxy

import (
	"math"
	"slices"

	"keyway/internal/resp"
)

// Reading the replies of several shards to one command.

func succeeded(reply resp.Value) bool { return reply.Err() == nil }

// firstError returns the first error among replies, or nil.
func firstError(replies []resp.Value) []byte {
	for _, reply := range replies {
		if reply.Err() != nil {
			return reply.Raw
		}
	}
	return nil
}

// bestReply prefers a success, then a shard's own error, to a failure to reach one.
func bestReply(replies []resp.Value) []byte {
	if index := slices.IndexFunc(replies, succeeded); index >= 0 {
		return replies[index].Raw
	}
	return replies[max(0, slices.IndexFunc(replies, func(v resp.Value) bool { return !isShardFailure(v.Raw) }))].Raw
}

// mergeChanges is the reply to a write that was sent to every shard.
func mergeChanges(replies []resp.Value) []byte {
	failure := firstError(replies)
	if failure == nil {
		return replies[0].Raw
	}
	if slices.ContainsFunc(replies, func(v resp.Value) bool { return succeeded(v) || mayHaveApplied(v.Raw) }) {
		return withOutcome(failure, outcomePartlyApplied)
	}
	return failure
}

func sum(numbers []resp.Value) (total int64) {
	for _, number := range numbers {
		total += number.Int
	}
	return total
}

func lowest(replies []resp.Value, number func(resp.Value) int64) int64 {
	least := int64(math.MaxInt64)
	for _, reply := range replies {
		least = min(least, number(reply))
	}
	return least
}

// elementAt is the zero value if a shard's reply is shorter than it should be.
func elementAt(v resp.Value, index int) resp.Value {
	if index < len(v.Elements) {
		return v.Elements[index]
	}
	return resp.Value{}
}
