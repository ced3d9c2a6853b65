package scripts

import (
	"bytes"
	"errors"
	"slices"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// maxLearnedFunctions bounds the names that a link remembers its shard to have.
const maxLearnedFunctions = 4096

var errReservedName = errors.New("ERR Library names that start with keyway_fence_, keyway_transaction_ or keyway_script_ are Keyway's own")

func knowsFunction(l *link.Link, name []byte) bool {
	_, known := l.Learned.Functions[string(name)]
	return known
}

func learnFunction(l *link.Link, name []byte) {
	if l.Learned.Functions == nil || len(l.Learned.Functions) == maxLearnedFunctions {
		l.Learned.Functions = map[string]struct{}{}
	}
	l.Learned.Functions[string(name)] = struct{}{}
}

// learnFunctions takes a reply to FUNCTION LIST.
func learnFunctions(l *link.Link, listing outcome.Value) {
	for _, library := range slices.DeleteFunc(slices.Clone(listing.Elements), isOwnLibrary) {
		functions, _ := library.Field("functions")
		for _, function := range functions.Elements {
			name, _ := function.Field("name")
			learnFunction(l, name.Text)
		}
	}
}

// callFunction first sees that the shard has the function.
func (c *Cache) callFunction(t *task.Task, cmd *call.Call, owner *pool.Shard) outcome.Reply {
	libraries := "*"
	if known, _ := c.functions.find(cmd.Args[1], 0); known != nil {
		libraries = known.library
	}
	listing, l := t.Call(owner, "FUNCTION", "LIST", "LIBRARYNAME", libraries), t.LinkTo(owner)
	if listing.Failure.Unanswered() {
		return listing.Reply().BeforeWriting()
	}
	delete(l.Learned.Functions, string(cmd.Args[1]))
	if learnFunctions(l, listing); listing.Succeeded() {
		ProvideFunctions(t, cmd, owner)
	}
	reply := t.Exchange(t.LinkTo(owner), cmd)
	if !reply.IsError() {
		learnFunction(t.LinkTo(owner), cmd.Args[1])
	}
	return reply
}

// ProvideFunctions gives a shard the pool's libraries, unless it is known to have the functions that a command calls.
func ProvideFunctions(t *task.Task, cmd *call.Call, owner *pool.Shard) {
	for each := range cmd.Commands() {
		if call.Has(each.Spec, call.CallsFunction) && !knowsFunction(t.LinkTo(owner), each.Args[1]) {
			copyLibraries(t, owner)
		}
	}
}

// copyLibraries gives the targets every library that any shard of the pool has.
func copyLibraries(t *task.Task, targets ...*pool.Shard) {
	for _, s := range slices.Concat(targets, t.Pool().Shards) {
		t.Send(s, "FUNCTION", "LIST", "WITHCODE")
	}
	listings := t.Collect()
	for i, target := range targets {
		if !listings[i].Succeeded() {
			continue
		}
		has := map[string]bool{}
		for j, listing := range slices.Concat(listings[i:i+1], listings) {
			for _, library := range listing.Elements {
				name, _ := library.Field("library_name")
				if code, _ := library.Field("library_code"); j > 0 && !has[name.String()] && !fence.IsLibrary(name.String()) {
					t.Send(target, "FUNCTION", "LOAD", code.String())
				}
				has[name.String()] = true
			}
		}
		clear(t.LinkTo(target).Learned.Functions)
		learnFunctions(t.LinkTo(target), listings[i])
	}
	t.CollectRaw() // If a library could not be loaded, the command that needs it says so.
}

// LoadLibrary is FUNCTION LOAD. It needs every shard only to replace a library: one that
// was away would go on running the old code.
func LoadLibrary(t *task.Task, cmd *call.Call) outcome.Reply {
	if fence.IsSource(string(cmd.Args[len(cmd.Args)-1])) {
		return outcome.Error(errReservedName)
	}
	copyLibraries(t, t.Pool().Shards...)
	replies := t.Broadcast(cmd.Words()...)
	reached := slices.DeleteFunc(slices.Clone(replies), func(v outcome.Value) bool { return v.Failure.Unanswered() })
	if replaces := len(cmd.Args) > 3; replaces || len(reached) == 0 {
		return replies.MergeChanges()
	}
	return reached.MergeChanges()
}

// DeleteLibrary is FUNCTION DELETE.
func DeleteLibrary(t *task.Task, cmd *call.Call) outcome.Reply {
	if fence.IsLibrary(string(cmd.Args[2])) {
		return outcome.Error(command.ErrNoSuchLibrary)
	}
	copyLibraries(t, t.Pool().Shards...)
	return t.Broadcast(cmd.Words()...).MergeChanges()
}

// DescribeLibraries is FUNCTION LIST and DUMP. Keyway's own libraries are left out.
func DescribeLibraries(t *task.Task, cmd *call.Call) outcome.Reply {
	copyLibraries(t, t.Pool().Shards...)
	reply := t.Call(t.Pool().AnyShard(), cmd.Words()...)
	switch reply.Kind {
	case resp.KindBulk:
		if stripped, changed := withoutOwnLibraries(reply.Text); changed {
			return outcome.Of(resp.AppendBulk(nil, stripped))
		}
	case resp.KindArray:
		libraries := slices.DeleteFunc(reply.Elements, isOwnLibrary)
		listing := resp.AppendArrayHeader(nil, len(libraries))
		for _, library := range libraries {
			listing = append(listing, library.Raw...)
		}
		return outcome.Of(listing)
	}
	return reply.Reply()
}

func isOwnLibrary(library resp.Value) bool {
	name, _ := library.Field("library_name")
	return fence.IsLibrary(name.String())
}

// CountLibraries is FUNCTION STATS. The counts come from a listing, since Keyway's own libraries come and go.
func CountLibraries(t *task.Task, cmd *call.Call) outcome.Reply {
	copyLibraries(t, t.Pool().Shards...)
	shard := t.Pool().AnyShard()
	t.Send(shard, cmd.Words()...)
	t.Send(shard, "FUNCTION", "LIST")
	replies := t.Collect()
	stats, listing := replies[0], replies[1]
	engines, _ := stats.Field("engines")
	counted, found := engines.Field("LUA")
	if !found || !listing.Succeeded() { // A shard that is busy with a function lists nothing.
		return stats.Reply()
	}
	libraries, functions := CountListed(listing)
	counts := resp.AppendMapHeader(nil, t.State().Protocol, 2)
	counts = append(resp.AppendBulkString(counts, "libraries_count"), outcome.Int(libraries).Raw...)
	counts = append(resp.AppendBulkString(counts, "functions_count"), outcome.Int(functions).Raw...)
	name := resp.AppendBulkString(nil, "LUA")
	return outcome.Of(bytes.Replace(stats.Raw, slices.Concat(name, counted.Raw), slices.Concat(name, counts), 1))
}

// CountListed counts the clients' own in a reply to FUNCTION LIST.
func CountListed(listing outcome.Value) (libraries, functions int) {
	for _, library := range listing.Elements {
		if engine, _ := library.Field("engine"); engine.String() == "LUA" && !isOwnLibrary(library) {
			its, _ := library.Field("functions")
			libraries, functions = libraries+1, functions+len(its.Elements)
		}
	}
	return libraries, functions
}
