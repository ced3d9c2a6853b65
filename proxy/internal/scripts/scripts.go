// Package scripts makes the shards' scripts and function libraries look like those of one Redis.
//
// Each call takes the first [Way] that fits: untouched on its shard, there with a check of each key, or in the
// proxy, which package commit carries out. That needs the source, which the [Cache] has or finds on the shards.
//
// A shard that lacks the code for a call is given it first: a script from the [Cache], and a
// library from the other shards. No call is ever tried again, because a script that has
// run can return the error of a missing one.
package scripts

import (
	"slices"

	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// maxAheadBytes is the largest script that costs less to send ahead than to ask for.
const maxAheadBytes = 4 << 10

// Route returns what runs a script or function on its shard, or nil if the link does all that is
// needed. A client that is pipelining is spared the wait for a question wherever that can be.
func (c *Cache) Route(s task.Session, cmd *call.Call, owner *pool.Shard, pipelining bool) task.Func {
	switch {
	case call.Has(cmd.Spec, call.CallsFunction) && (!pipelining || !knowsFunction(s.LinkTo(owner), cmd.Args[1])):
		return func(t *task.Task, cmd *call.Call) outcome.Reply { return c.callFunction(t, cmd, owner) }
	case call.Has(cmd.Spec, call.ByDigest) && !pipelining && len(c.Source(cmd.Args[1])) > maxAheadBytes:
		return func(t *task.Task, cmd *call.Call) outcome.Reply { return callLargeScript(t, cmd, owner) }
	}
	return nil
}

func callLargeScript(t *task.Task, cmd *call.Call, owner *pool.Shard) outcome.Reply {
	found, l := t.Call(owner, "SCRIPT", "EXISTS", string(cmd.Args[1])), t.LinkTo(owner)
	if found.Failure.Unanswered() {
		return found.Reply().BeforeWriting()
	}
	if found.At(0).Int == 1 {
		l.NoteScript(cmd.Args[1])
	}
	return t.Exchange(l, cmd)
}

// Load is SCRIPT LOAD. It succeeds if any shard does: the others get the script when they need it.
func (c *Cache) Load(t *task.Task, cmd *call.Call) outcome.Reply {
	replies := t.Broadcast(cmd.Words()...)
	if replies.AnySucceeded() {
		c.shelve(t.Pool(), c.remember(cmd.Args[2]), loadedPrefix)
		t.Exchange(t.Pool().AnyShard().Shared(link.Default), call.New("PING")) // Another proxy may be asked for it next.
	}
	return replies.Best()
}

// Flush is SCRIPT FLUSH.
func (c *Cache) Flush(t *task.Task, cmd *call.Call) outcome.Reply {
	replies := t.Broadcast(cmd.Words()...)
	if replies.AnySucceeded() {
		clearShelf(t)
		c.forgetAll()
	}
	return replies.MergeChanges()
}

// Exists is SCRIPT EXISTS. It says 1 for a script that EVALSHA would find on every shard.
func (c *Cache) Exists(t *task.Task, caller Caller, cmd *call.Call) outcome.Reply {
	c.fetch(t, cmd.Args[2:]...)
	digests, first, needsSource := cmd.Args[2:], t.Pool().AnyShard(), parts(t.Pool()) || caller.RulesFor(cmd) != nil
	for _, digest := range digests {
		if source := c.Source(digest); source != "" {
			t.LinkTo(first).Tell("SCRIPT", "LOAD", source) // It may not compile.
		}
	}
	replies := t.Broadcast(cmd.Words()...)
	if !replies.AnySucceeded() {
		return replies.Best()
	}
	replies = slices.DeleteFunc(replies, func(v outcome.Value) bool { return !v.Succeeded() })
	reply := resp.AppendArrayHeader(nil, len(digests))
	for i, digest := range digests {
		var holders int64
		for _, shardReply := range replies {
			holders += shardReply.At(i).Int
		}
		reply = resp.AppendBool(reply, resp.RESP2, holders == int64(len(replies)) && !needsSource || holders > 0 && c.lookUp(digest) != nil)
	}
	return outcome.Of(reply)
}

// Kill is SCRIPT KILL and FUNCTION KILL. Unless a primary was running the script, the replicas
// are asked too: one of them may have been the primary when it began.
func Kill(t *task.Task, cmd *call.Call) outcome.Reply {
	var primaries, replicas []*link.Link
	// The shared links wait behind the script.
	options := link.Options{State: link.Default, Role: link.Keyless}
	for _, s := range t.Pool().Shards {
		primaries = append(primaries, s.NewLink(options))
	}
	replies := askOnce(t, cmd, primaries)
	if replies.AnySucceeded() {
		return replies.Best()
	}
	for _, s := range t.Pool().Shards {
		for options.Replica = range s.Replicas() {
			replicas = append(replicas, s.NewLink(options))
		}
	}
	if len(replicas) > 0 {
		replies = append(replies, slices.DeleteFunc(askOnce(t, cmd, replicas), func(v outcome.Value) bool { return v.Failure.Unanswered() })...)
	}
	busy := slices.DeleteFunc(slices.Clone(replies), func(v outcome.Value) bool { return v.Reply().HasCode("NOTBUSY") })
	if len(busy) == 0 {
		return replies[0].Reply()
	}
	return busy.Best()
}

// askOnce sends a command on private links, and discards them.
func askOnce(t *task.Task, cmd *call.Call, links []*link.Link) outcome.Values {
	for _, l := range links {
		defer l.Discard()
		t.Forward(l, cmd)
	}
	return t.Collect()
}
