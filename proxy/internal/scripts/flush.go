package scripts

import (
	"slices"

	"keyway/internal/redis/command"
	"keyway/internal/redis/rdb"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/task"
)

// A flush must never reach a shard, where it would take the fence, the label and the
// records of transactions with it. The clients' libraries are deleted by name instead.

// FlushLibraries is FUNCTION FLUSH.
func FlushLibraries(t *task.Task, cmd *call.Call) outcome.Reply {
	if !isFlushWellFormed(cmd) {
		return t.Call(t.Pool().AnyShard(), cmd.Words()...).Reply() // It has the words for the mistake.
	}
	deletions, refusal, refused := planDeletions(t)
	if refused {
		return refusal
	}
	for i, s := range t.Pool().Shards {
		for _, deletion := range deletions[i] {
			t.Forward(t.LinkTo(s), deletion)
		}
	}
	isGone := func(v outcome.Value) bool { return resp.RefusalSays(v.Err(), "Library not found") }
	if replies := slices.DeleteFunc(t.Collect(), isGone); len(replies) > 0 {
		return replies.MergeChanges()
	}
	return outcome.OK
}

func isFlushWellFormed(cmd *call.Call) bool {
	return len(cmd.Args) == 2 || len(cmd.Args) == 3 && (command.Is(cmd.Args[2], "sync") || command.Is(cmd.Args[2], "async"))
}

// planDeletions returns, for each shard, the commands that delete the clients' libraries there.
func planDeletions(t *task.Task) (deletions [][]*call.Call, refusal outcome.Reply, refused bool) {
	listings := t.Broadcast("FUNCTION", "LIST")
	if refusal, refused = listings.FirstError(); refused {
		return nil, refusal.BeforeWriting(), true
	}
	deletions = make([][]*call.Call, len(listings))
	for i, listing := range listings {
		for _, library := range slices.DeleteFunc(listing.Elements, isOwnLibrary) {
			name, _ := library.Field("library_name")
			deletions[i] = append(deletions[i], call.New("FUNCTION", "DELETE", name.String()))
		}
	}
	return deletions, refusal, false
}

// RestoreLibraries is FUNCTION RESTORE. A payload that comes from a shard itself loses Keyway's libraries.
func RestoreLibraries(t *task.Task, cmd *call.Call) outcome.Reply {
	words := cmd.Words()
	if stripped, changed := withoutOwnLibraries(cmd.Args[2]); changed {
		words[2] = string(stripped)
	}
	if len(words) == 4 && command.Is(cmd.Args[3], "flush") {
		return restoreAlone(t, words[2])
	}
	copyLibraries(t, t.Pool().Shards...)
	return t.Broadcast(words...).MergeChanges()
}

// restoreAlone leaves a payload's libraries as the only ones. Nothing is deleted until the shards have
// compiled it, which they have also done if one of its functions is still another library's.
func restoreAlone(t *task.Task, payload string) outcome.Reply {
	clashes := func(v outcome.Value) bool {
		return resp.RefusalSays(v.Err(), "ERR Function ") && resp.RefusalSays(v.Err(), "already exists")
	}
	trials := slices.DeleteFunc(t.Broadcast("FUNCTION", "RESTORE", payload, "REPLACE"), clashes)
	if _, failed := trials.FirstError(); failed {
		return trials.MergeChanges()
	}
	deletions, refusal, refused := planDeletions(t)
	if refused {
		return refusal.With(outcome.PartlyApplied)
	}
	for i, s := range t.Pool().Shards {
		t.Forward(t.LinkTo(s), call.Transaction(append(deletions[i], call.New("FUNCTION", "RESTORE", payload))...))
	}
	for _, reply := range t.Collect() {
		if !reply.Succeeded() {
			return reply.Reply().With(outcome.PartlyApplied)
		}
		if restored := reply.At(len(reply.Elements) - 1); restored.Err() != nil {
			return outcome.Of(restored.Raw).With(outcome.PartlyApplied)
		}
	}
	return outcome.OK
}

// withoutOwnLibraries edits a payload of FUNCTION DUMP, if it has any of Keyway's.
func withoutOwnLibraries(payload []byte) (stripped []byte, changed bool) {
	sources, err := rdb.UnsealLibraries(payload)
	if err != nil || !slices.ContainsFunc(sources, fence.IsSource) {
		return nil, false
	}
	return rdb.SealLibraries(slices.DeleteFunc(sources, fence.IsSource)), true
}
