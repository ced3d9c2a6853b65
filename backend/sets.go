package backend

import (
	"iter"
	"slices"

	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/types/set"
	"keyway/internal/command"
)

func setCommands() family {
	return family{
		"sadd":        sAdd,
		"srem":        removeMembers((*set.Set).Remove, keyspace.Set.Event("srem")),
		"smove":       sMove,
		"spop":        sPop,
		"scard":       reading(tellLength[*set.Set]),
		"sismember":   reading(sIsMember),
		"smismember":  reading(smIsMember),
		"smembers":    reading(sMembers),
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

func (s *Server) setLimits() set.Limits {
	return set.Limits{Packing: s.settings.Set, MaxIntegers: s.settings.MaxIntsetEntries}
}

func sAdd(c *client, args [][]byte) error {
	draft, err := keyspace.Open[set.Set](c.db, args[1])
	if err != nil {
		return err
	}
	added := 0
	for _, member := range args[2:] {
		if draft.Value.Add(member, c.server.setLimits()) {
			added++
		}
	}
	if added > 0 {
		draft.CommitChanges(keyspace.Set.Event("sadd"), added)
	}
	c.reply.Int(added)
	return nil
}

func sMove(c *client, args [][]byte) error {
	source, err := keyspace.Open[set.Set](c.db, args[1])
	if err != nil {
		return err
	}
	target, err := keyspace.Open[set.Set](c.db, args[2])
	if err != nil && source.Exists() {
		return err
	}
	member := args[3]
	found := source.Value.Contains(member)
	if found && source.Value != target.Value {
		source.Value.Remove(member)
		source.Commit(keyspace.Set.Event("srem"))
		if target.Value.Add(member, c.server.setLimits()) {
			target.Commit(keyspace.Set.Event("sadd"))
		}
	}
	c.reply.Flag(found)
	return nil
}

// maxMembersPerRemoval bounds each SREM that stands for an SPOP.
const maxMembersPerRemoval = 1024

func sPop(c *client, args [][]byte) error {
	count, hasCount, err := parsePopCount(args)
	if err != nil {
		return err
	}
	draft, err := keyspace.Open[set.Set](c.db, args[1])
	if err != nil {
		return err
	}
	count = min(count, draft.Value.Len())
	if hasCount {
		c.reply.Set(count)
	} else if count == 0 {
		c.reply.Null()
	}
	var scratch [64]byte
	var removal [][]byte
	for left := count - 1; left >= 0; left-- {
		member := draft.Value.Pop(scratch[:])
		c.reply.Bulk(member)
		if !c.propagates() {
			continue
		}
		removal = append(removal, slices.Clone(member))
		if left%maxMembersPerRemoval == 0 {
			c.propagateAs("SREM", slices.Insert(removal, 0, args[1])...)
			removal = nil
		}
	}
	if count > 0 {
		draft.CommitChanges(keyspace.Set.Event("spop"), count)
	}
	return nil
}

func sIsMember(c *client, s *set.Set, args [][]byte) { c.reply.Flag(s.Contains(args[2])) }

func smIsMember(c *client, s *set.Set, args [][]byte) {
	c.reply.Array(len(args) - 2)
	for _, member := range args[2:] {
		c.reply.Flag(s.Contains(member))
	}
}

func sMembers(c *client, s *set.Set, _ [][]byte) {
	c.reply.Set(s.Len())
	for member := range s.All() {
		c.reply.Bulk(member)
	}
}

func sRandMember(c *client, args [][]byte) error {
	if len(args) > 3 {
		return errSyntax
	}
	request, err := parsePick(args, "")
	if err != nil {
		return err
	}
	s, err := keyspace.Read[set.Set](c.db, args[1])
	if err != nil {
		return err
	}
	return request.answer(c, s.Len(), func(proceed func() bool) {
		s.Pick(request.count)(func(member []byte) bool {
			c.reply.Bulk(member)
			return proceed()
		})
	})
}

func sScan(c *client, args [][]byte) error {
	return scanCollection(c, args, func(s *set.Set, cursor uint64, o scanOptions) (next uint64, written int) {
		next = s.Scan(cursor, o.count, func(member []byte) {
			if o.filter.passes(member) {
				c.reply.Bulk(member)
				written++
			}
		})
		return next, written
	})
}

func (c *client) readSets(keys [][]byte) (sets []*set.Set, err error) {
	sets = make([]*set.Set, len(keys))
	for i, key := range keys {
		if sets[i], err = keyspace.Read[set.Set](c.db, key); err != nil {
			return nil, err
		}
	}
	return sets, nil
}

// setOperation yields the members of a result, and may repeat some.
type setOperation func([]*set.Set) iter.Seq[[]byte]

func (operation setOperation) compute(c *client, keys [][]byte) (*set.Set, error) {
	sets, err := c.readSets(keys)
	if err != nil {
		return nil, err
	}
	result := new(set.Set)
	for member := range operation(sets) {
		result.Add(member, c.server.setLimits())
	}
	return result, nil
}

func (operation setOperation) answer(c *client, args [][]byte) error {
	result, err := operation.compute(c, args[1:])
	if err == nil {
		sMembers(c, result, nil)
	}
	return err
}

func (operation setOperation) store(c *client, args [][]byte) error {
	result, err := operation.compute(c, args[2:])
	if err == nil {
		c.storeResult(args[1], result, keyspace.Set.Event(c.spec.Name))
		c.reply.Int(result.Len())
	}
	return err
}

func sInterCard(c *client, args [][]byte) error {
	keyCount, err := parseAtLeast(args[1], 1, errNoKeys)
	if err != nil {
		return err
	}
	if keyCount > len(args)-2 {
		return errTooFewKeys
	}
	limit := 0
	for o := (options{args[2+keyCount:]}); o.more(); {
		if !o.with("limit", 1) {
			return errSyntax
		}
		if limit, err = parseAtLeast(o.next(), 0, command.ErrNegativeLimit); err != nil {
			return err
		}
	}
	sets, err := c.readSets(args[2 : 2+keyCount])
	if err != nil {
		return err
	}
	count := 0
	for range set.Intersection(sets) {
		if count++; count == limit {
			break
		}
	}
	c.reply.Int(count)
	return nil
}
