package commit

import (
	"slices"
	"strconv"
	"strings"

	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// An attempt at recovery gives up on a shard that does not answer, and the next may be another proxy's:
//
//	P sends a part, hears nothing, and ends its attempt.
//	Q finds the intent, and applies the part.
//	P's part arrives after all, and is applied a second time.
//
// So an attempt has connections of its own, with a label, and begins by ending all that have that label.

// privateLinks are those of one attempt.
type privateLinks map[linkKey]*link.Link

type linkKey struct {
	shard *pool.Shard
	state link.State
}

// recoveryLabel tells apart the pools that share a server.
func recoveryLabel(s *pool.Shard) string { return "/recovery" + strconv.Itoa(s.Pool.Config.Database) }

func (links privateLinks) to(s *pool.Shard, state link.State) *link.Link {
	key := linkKey{s, state}
	if links[key] == nil {
		links[key] = s.NewLink(link.Options{State: state, Label: recoveryLabel(s)})
	}
	return links[key]
}

func (links privateLinks) discard() {
	for _, l := range links {
		l.Discard()
	}
}

// endEarlierAttempts returns the shards on which it has. The attempt's own links must not have been opened yet.
func (r *recovery) endEarlierAttempts(shards []*pool.Shard) []*pool.Shard {
	asked := map[*pool.Shard][]*task.Future{}
	ask := func(s *pool.Shard, words ...string) {
		asked[s] = append(asked[s], r.task.Ask(s.Shared(link.Default), call.New(words...)))
	}
	answered := func(s *pool.Shard) bool {
		for _, reply := range asked[s] {
			if !r.task.Await(func() bool { return reply.Answered }) {
				return false
			} else if !reply.Succeeded() {
				r.result.Faults = append(r.result.Faults, errorOf(reply.Reply()))
				return false
			}
		}
		return r.halted() == nil
	}
	for _, s := range shards {
		ask(s, "CLIENT", "LIST")
	}
	return slices.DeleteFunc(shards, func(s *pool.Shard) bool {
		if !answered(s) {
			return true
		}
		for _, client := range resp.ParseClientList(asked[s][0].String()) {
			if strings.HasSuffix(client.Name, recoveryLabel(s)) {
				ask(s, "CLIENT", "KILL", "ID", client.ID)
			}
		}
		return !answered(s)
	})
}
