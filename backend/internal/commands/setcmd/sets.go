// Package setcmd has the commands for sets.
package setcmd

import (
	"bytes"
	"iter"
	"slices"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/types/set"
	"keyway/internal/redis/command"
)

// Table returns the commands.
func Table() commands.Table {
	return commands.Table{
		"sadd":        sAdd,
		"srem":        commands.RemoveMembers((*set.Set).Remove, keyspace.Set.Event("srem")),
		"smove":       sMove,
		"spop":        sPop,
		"scard":       commands.Reading(commands.ReplyWithLength[*set.Set]),
		"sismember":   commands.Reading(sIsMember),
		"smismember":  commands.Reading(smIsMember),
		"smembers":    commands.Reading(sMembers),
		"srandmember": sRandMember,
		"sscan":       sScan,
		"sinter":      setOperation(set.Intersection).answer,
		"sunion":      setOperation(set.Concatenation).answer,
		"sdiff":       setOperation(set.Difference).answer,
		"sinterstore": setOperation(set.Intersection).store,
		"sunionstore": setOperation(set.Concatenation).store,
		"sdiffstore":  setOperation(set.Difference).store,
		"sintercard":  sInterCard,
	}
}

func sAdd(c *commands.Context, args [][]byte) error {
	draft, err := keyspace.Open[set.Set](c.DB, args[1])
	if err != nil {
		return err
	}
	added := 0
	for _, member := range args[2:] {
		if draft.Value.Add(member, set.LimitsOf(c.Settings)) {
			added++
		}
	}
	if added > 0 {
		draft.CommitChanges(keyspace.Set.Event("sadd"), added)
	}
	c.Reply.Int(added)
	return nil
}

func sMove(c *commands.Context, args [][]byte) error {
	source, err := keyspace.Open[set.Set](c.DB, args[1])
	if err != nil {
		return err
	}
	target, err := keyspace.Open[set.Set](c.DB, args[2])
	if err != nil && source.Exists() {
		return err
	}
	member := args[3]
	found := source.Value.Contains(member)
	if found && !bytes.Equal(args[1], args[2]) {
		source.Value.Remove(member)
		source.Commit(keyspace.Set.Event("srem"))
		if target.Value.Add(member, set.LimitsOf(c.Settings)) {
			target.Commit(keyspace.Set.Event("sadd"))
		}
	}
	c.Reply.Flag(found)
	return nil
}

// maxMembersPerRemoval bounds each SREM that stands for an SPOP.
const maxMembersPerRemoval = 1024

func sPop(c *commands.Context, args [][]byte) error {
	count, hasCount, err := parse.PopCount(args)
	if err != nil {
		return err
	}
	draft, err := keyspace.Open[set.Set](c.DB, args[1])
	if err != nil {
		return err
	}
	count = min(count, draft.Value.Len())
	if hasCount {
		c.Reply.Set(count)
	} else if count == 0 {
		c.Reply.Null()
	}
	var scratch [64]byte
	var removal [][]byte
	for left := count - 1; left >= 0; left-- {
		member := draft.Value.Pop(scratch[:])
		c.Reply.Bulk(member)
		if !c.Propagates() {
			continue
		}
		removal = append(removal, slices.Clone(member))
		if left%maxMembersPerRemoval == 0 {
			c.PropagateAs("SREM", slices.Insert(removal, 0, args[1])...)
			removal = nil
		}
	}
	if count > 0 {
		draft.CommitChanges(keyspace.Set.Event("spop"), count)
	}
	return nil
}

func sIsMember(c *commands.Context, s *set.Set, args [][]byte) { c.Reply.Flag(s.Contains(args[2])) }

func smIsMember(c *commands.Context, s *set.Set, args [][]byte) {
	c.Reply.Array(len(args) - 2)
	for _, member := range args[2:] {
		c.Reply.Flag(s.Contains(member))
	}
}

func sMembers(c *commands.Context, s *set.Set, _ [][]byte) {
	c.Reply.Set(s.Len())
	for member := range s.All() {
		c.Reply.Bulk(member)
	}
}

func sRandMember(c *commands.Context, args [][]byte) error {
	if len(args) > 3 {
		return command.ErrSyntax
	}
	request, err := commands.ParsePick(args, "")
	if err != nil {
		return err
	}
	s, err := keyspace.Read[set.Set](c.DB, args[1])
	if err != nil {
		return err
	}
	return request.Answer(c, s.Len(), func(proceed func() bool) {
		s.Pick(request.Count)(func(member []byte) bool {
			c.Reply.Bulk(member)
			return proceed()
		})
	})
}

func sScan(c *commands.Context, args [][]byte) error {
	return commands.ScanCollection(c, args, func(s *set.Set, cursor uint64, o commands.ScanOptions) (next uint64, written int) {
		next = s.Scan(cursor, o.Count, func(member []byte) {
			if o.Filter.Passes(member) {
				c.Reply.Bulk(member)
				written++
			}
		})
		return next, written
	})
}

func readSets(c *commands.Context, keys [][]byte) (sets []*set.Set, err error) {
	sets = make([]*set.Set, len(keys))
	for i, key := range keys {
		if sets[i], err = keyspace.Read[set.Set](c.DB, key); err != nil {
			return nil, err
		}
	}
	return sets, nil
}

// setOperation yields the members of a result, and may repeat some.
type setOperation func([]*set.Set) iter.Seq[[]byte]

func (operation setOperation) compute(c *commands.Context, keys [][]byte) (*set.Set, error) {
	sets, err := readSets(c, keys)
	if err != nil {
		return nil, err
	}
	result := new(set.Set)
	for member := range operation(sets) {
		result.Add(member, set.LimitsOf(c.Settings))
	}
	return result, nil
}

func (operation setOperation) answer(c *commands.Context, args [][]byte) error {
	result, err := operation.compute(c, args[1:])
	if err == nil {
		sMembers(c, result, nil)
	}
	return err
}

func (operation setOperation) store(c *commands.Context, args [][]byte) error {
	result, err := operation.compute(c, args[2:])
	if err == nil {
		c.StoreResult(args[1], result, keyspace.Set.Event(c.Spec.Name))
		c.Reply.Int(result.Len())
	}
	return err
}

func sInterCard(c *commands.Context, args [][]byte) error {
	keyCount, err := parse.AtLeast(args[1], 1, commands.ErrNoKeys)
	if err != nil {
		return err
	}
	if keyCount > len(args)-2 {
		return commands.ErrTooFewKeys
	}
	limit := 0
	for o := parse.Options(args[2+keyCount:]); o.More(); {
		if !o.With("limit", 1) {
			return command.ErrSyntax
		}
		if limit, err = parse.AtLeast(o.Next(), 0, command.ErrNegativeLimit); err != nil {
			return err
		}
	}
	sets, err := readSets(c, args[2:2+keyCount])
	if err != nil {
		return err
	}
	count := 0
	for range set.Intersection(sets) {
		if count++; count == limit {
			break
		}
	}
	c.Reply.Int(count)
	return nil
}
