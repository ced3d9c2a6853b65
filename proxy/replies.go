package proxy

import (
	"bytes"
	"errors"
	"fmt"

	"keyway/internal/command"
	"keyway/internal/resp"
)

var (
	replyOK     = []byte("+OK\r\n")
	replyPong   = []byte("+PONG\r\n")
	replyQueued = []byte("+QUEUED\r\n")
)

func errorReply[T ~string](text T) []byte { return resp.AppendError(nil, string(text)) }

func intReply[T int | int64](value T) []byte { return resp.AppendInt(nil, int64(value)) }

func appendStrings(dst []byte, texts ...string) []byte {
	for _, text := range texts {
		dst = resp.AppendBulkString(dst, text)
	}
	return dst
}

func isNull(reply []byte) bool {
	return string(reply) == "*-1\r\n" || string(reply) == "$-1\r\n" || string(reply) == "_\r\n"
}

// bulkText returns the content of an encoded bulk string.
func bulkText(encoded []byte) []byte {
	_, text := resp.Header(encoded)
	return bytes.TrimSuffix(text, []byte("\r\n"))
}

// Errors that one Redis would never give.
const (
	fixByHashTag    = "give them the same hash tag, as in {user1}:a and {user1}:b"
	errorKeysApart  = "CROSSSLOT Keys in request don't hash to the same slot: " + fixByHashTag
	errorWriteApart = errorKeysApart + ", or accept a write that is not atomic with cross_shard_writes: true"

	errorHeldTooLong = "ERR the key is being moved and the move is taking too long" + outcomeNotApplied
	errorOneDatabase = "ERR this pool has one database, set by redis_db"
)

func errorRefused(spec *command.Spec) string {
	return "ERR " + spec.Title() + " is refused by Keyway, because it concerns one server and not a pool: " +
		"send it to a shard directly"
}

var errStopping = errors.New("the proxy is stopping")

// How the error of a write ends.
const (
	outcomeNotApplied    = "; the command was not applied"
	outcomeMaybeApplied  = "; the command may have been applied"
	outcomePartlyApplied = outcomeMaybeApplied + " in part"
)

const shardFailurePrefix = "ERR shard "

// shardFailure is the reply to a request that its shard did not answer. For a
// write, it ends with what the client may assume.
func shardFailure(s *shard, cause error, writes, sent bool) []byte {
	outcome := ""
	switch {
	case writes && sent:
		outcome = outcomeMaybeApplied
	case writes, errors.Is(cause, errBreakerOpen):
		outcome = outcomeNotApplied
	}
	return errorReply(fmt.Sprintf("%s%s is unavailable: %v%s", shardFailurePrefix, s.name, cause, outcome))
}

// isShardFailure tells a reply of [shardFailure] from one that a shard gave.
func isShardFailure(reply []byte) bool {
	return resp.IsError(reply) && bytes.HasPrefix(reply[1:], []byte(shardFailurePrefix))
}

// mayHaveApplied reports whether an error reply leaves open that the write happened.
func mayHaveApplied(failure []byte) bool {
	return bytes.HasSuffix(failure, []byte(outcomeMaybeApplied+"\r\n"))
}

// withOutcome turns the error of one step into that of the whole command.
func withOutcome(failure []byte, outcome string) []byte {
	for _, ending := range []string{"\r\n", outcomeNotApplied, outcomeMaybeApplied} {
		failure = bytes.TrimSuffix(failure, []byte(ending))
	}
	return fmt.Appendf(nil, "%s%s\r\n", failure, outcome)
}

// failedBeforeWriting passes on the error of a read that a write began with.
func failedBeforeWriting(failure []byte) []byte {
	if isShardFailure(failure) {
		return withOutcome(failure, outcomeNotApplied)
	}
	return failure
}
