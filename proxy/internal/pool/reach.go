package pool

import (
	"bytes"
	"fmt"
	"slices"

	"keyway/internal/redis/command"
	"keyway/proxy/internal/call"
)

// ReachesAnyKey reports whether a command may use keys on every shard without naming them.
func (p *Pool) ReachesAnyKey(cmd *call.Call) bool {
	return call.Has(cmd.Spec, call.CoversKeyspace) || cmd.InPlace || call.Has(cmd.Spec, call.Sorts) && p.sortsByOthers(cmd)
}

// KeysApart is [ErrKeysApart] with the names of two such keys of a command.
func (p *Pool) KeysApart(cmd *call.Call) error {
	keys := cmd.KeyIndexes()
	for _, index := range keys {
		if !p.Together(cmd.Args[keys[0]], cmd.Args[index]) {
			return fmt.Errorf("%w; %.100q and %.100q may be on different shards", ErrKeysApart, cmd.Args[keys[0]], cmd.Args[index])
		}
	}
	return ErrKeysApart
}

// sortsByOthers reports whether a SORT's BY or GET can name a key that may not share the command.
// Whatever the * stands for must make no difference, so it is tried with an id, a word and hash tags.
func (p *Pool) sortsByOthers(cmd *call.Call) bool {
	for index := range command.SortPatterns(cmd.Args) {
		before, after, namesKeys := bytes.Cut(cmd.Args[index], []byte("*"))
		after, _, _ = bytes.Cut(after, []byte("->"))
		for _, element := range []string{"", "1", "2", "a", "b", "{a}", "{b}", "}"} {
			if namesKeys && !p.Together(cmd.Args[1], slices.Concat(before, []byte(element), after)) {
				return true
			}
		}
	}
	return false
}
