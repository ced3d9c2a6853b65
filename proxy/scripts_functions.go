package proxy

import (
	"slices"
	"strings"

	"keyway/internal/command"
	"keyway/internal/fence"
	"keyway/internal/rdb"
	"keyway/internal/resp"
)

// maxLearnedFunctions bounds the names that a link remembers its shard to have.
const maxLearnedFunctions = 4096

// Libraries are kept by the shards, as one Redis keeps them. One that is missing
// from a shard is copied there from the others.
func addFunctionCommands(table handlerTable) {
	table.add(routed((*client).callFunction), "fcall", "fcall_ro")
	table.add(asTask((*task).loadLibrary), "function|load")
	table.add(asTask(func(t *task, cmd call) []byte {
		if cmd.spec.Name == "function|delete" && fence.IsLibrary(string(cmd.args[2])) {
			return errorReply(command.ErrNoSuchLibrary)
		}
		t.restoreFunctions(t.pool.shards...)
		return mergeChanges(t.broadcast(cmd.words()...))
	}), "function|delete", "function|restore")
	table.add(asTask((*task).changeEveryShard), "function|flush")
	table.add(asTask(func(t *task, cmd call) []byte {
		t.restoreFunctions(t.pool.shards...)
		return withoutFences(t.call(t.pool.anyShard(), cmd.words()...))
	}), "function|list", "function|dump", "function|stats")
}

// withoutFences takes Keyway's own libraries out of a listing or a dump.
func withoutFences(reply resp.Value) []byte {
	if reply.Kind == resp.KindBulk {
		sources, err := rdb.UnsealLibraries(reply.Text)
		if err != nil || !slices.ContainsFunc(sources, fence.IsSource) {
			return reply.Raw
		}
		return resp.AppendBulk(nil, rdb.SealLibraries(slices.DeleteFunc(sources, fence.IsSource)))
	}
	if reply.Kind != resp.KindArray {
		return reply.Raw
	}
	libraries := slices.DeleteFunc(reply.Elements, func(library resp.Value) bool {
		name, _ := library.Field("library_name")
		return fence.IsLibrary(name.String())
	})
	listing := resp.AppendArrayHeader(nil, len(libraries))
	for _, library := range libraries {
		listing = append(listing, library.Raw...)
	}
	return listing
}

func callsFunction(spec *command.Spec) bool { return strings.HasPrefix(spec.Name, "fcall") }

func (l *link) knowsFunction(name []byte) bool {
	_, known := l.learned.functions[string(name)]
	return known
}

func (l *link) learnFunction(name []byte) {
	if l.learned.functions == nil || len(l.learned.functions) == maxLearnedFunctions {
		l.learned.functions = map[string]struct{}{}
	}
	l.learned.functions[string(name)] = struct{}{}
}

// callFunction first sees that the shard has the function, unless the client is pipelining
// and this connection has found it before. The call is never tried again: a function that
// has run can return the error of a missing one.
func (c *client) callFunction(cmd call) verdict {
	owner := c.commonOwner(cmd)
	if owner == nil {
		return c.refuse(cmd, errorKeysApart)
	}
	if c.pipelining() && c.linkTo(owner).knowsFunction(cmd.args[1]) {
		return c.forwardScript(owner, cmd)
	}
	return c.startTask(cmd, func(t *task, cmd call) []byte {
		listing, l := t.call(owner, "FUNCTION", "LIST"), t.linkTo(owner)
		if isShardFailure(listing.Raw) {
			return failedBeforeWriting(listing.Raw)
		}
		if l.learnFunctions(listing); succeeded(listing) && !l.knowsFunction(cmd.args[1]) {
			t.restoreFunctions(owner)
		}
		reply := t.call(owner, cmd.words()...)
		if succeeded(reply) {
			t.linkTo(owner).learnFunction(cmd.args[1])
		}
		return reply.Raw
	})
}

// learnFunctions takes a reply to FUNCTION LIST.
func (l *link) learnFunctions(listing resp.Value) {
	clear(l.learned.functions)
	for _, library := range listing.Elements {
		functions, _ := library.Field("functions")
		for _, function := range functions.Elements {
			name, _ := function.Field("name")
			l.learnFunction(name.Text)
		}
	}
}

// loadLibrary needs every shard only to replace a library: one that was away
// would go on running the old code.
func (t *task) loadLibrary(cmd call) []byte {
	t.restoreFunctions(t.pool.shards...)
	replies := t.broadcast(cmd.words()...)
	reached := slices.DeleteFunc(slices.Clone(replies), func(v resp.Value) bool { return isShardFailure(v.Raw) })
	if replaces := len(cmd.args) > 3; replaces || len(reached) == 0 {
		return mergeChanges(replies)
	}
	return mergeChanges(reached)
}

// restoreFunctions gives the targets every library that any shard of the pool has.
func (t *task) restoreFunctions(targets ...*shard) {
	list := []string{"FUNCTION", "LIST", "WITHCODE"}
	for _, s := range slices.Concat(targets, t.pool.shards) {
		t.send(t.linkTo(s), list...)
	}
	listings := t.collect()
	for i, target := range targets {
		if !succeeded(listings[i]) {
			continue
		}
		has := map[string]bool{}
		for j, listing := range slices.Concat(listings[i:i+1], listings) {
			for _, library := range listing.Elements {
				name, _ := library.Field("library_name")
				if code, _ := library.Field("library_code"); j > 0 && !has[name.String()] && !fence.IsLibrary(name.String()) {
					t.send(t.linkTo(target), "FUNCTION", "LOAD", code.String())
				}
				has[name.String()] = true
			}
		}
		t.linkTo(target).learnFunctions(listings[i])
	}
	t.collectRaw() // If a library could not be loaded, the command that needs it says so.
}
