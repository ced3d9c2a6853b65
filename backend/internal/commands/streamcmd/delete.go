package streamcmd

import (
	"slices"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/types/stream"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

// referenceRule says what deleting an entry means for the groups that refer to it.
// Redis 7.2 knows only keepReferences, so the others are passed on as XACK, XTRIM and XDEL.
type referenceRule uint8

const (
	ruleNotGiven referenceRule = iota
	// keepReferences leaves the entry on the pending lists.
	keepReferences
	// deleteReferences takes it off them.
	deleteReferences
	// spareReferenced deletes only an entry that every group has acknowledged.
	spareReferenced
)

// take consumes a rule, unless one came before.
func (r *referenceRule) take(o *parse.Options) bool {
	switch {
	case *r != ruleNotGiven:
		return false
	case o.Flag("keepref"):
		*r = keepReferences
	case o.Flag("delref"):
		*r = deleteReferences
	case o.Flag("acked"):
		*r = spareReferenced
	}
	return *r != ruleNotGiven
}

func (r referenceRule) concernsGroups() bool { return r == deleteReferences || r == spareReferenced }

// What XDELEX and XACKDEL answer for an ID.
const (
	idNotFound = -1
	idDeleted  = 1
	idSpared   = 2
)

// deletion removes entries from one stream by a rule.
type deletion struct {
	*streamDraft
	key  []byte
	rule referenceRule
}

// parseDeletion reads the arguments that XDELEX and XACKDEL share.
func parseDeletion(o parse.Options) (rule referenceRule, ids [][]byte, err error) {
	for o.More() {
		if rule.take(&o) {
			continue
		}
		if !o.With("ids", 1) {
			return rule, nil, command.ErrSyntax
		}
		count, err := parse.AtLeast(o.Next(), 1, "ERR Number of IDs must be a positive integer")
		if err != nil {
			return rule, nil, err
		}
		if count > len(o) {
			return rule, nil, resp.ServerError("ERR The `numids` parameter must match the number of arguments")
		}
		ids, o = o[:count], o[count:]
	}
	return rule, ids, nil
}

func replyWithNoneFound(c *commands.Context, count int) {
	c.Reply.Array(count)
	for range count {
		c.Reply.Int(idNotFound)
	}
}

func xDelEx(c *commands.Context, args [][]byte) error {
	draft, err := keyspace.Open[stream.Stream](c.DB, args[1])
	if err != nil {
		return err
	}
	rule, idArgs, err := parseDeletion(args[2:])
	if err != nil || !draft.Exists() {
		replyWithNoneFound(c, len(idArgs))
		return err
	}
	ids, err := parseIDs(idArgs)
	if err != nil {
		return err
	}
	d, before := deletion{&draft, args[1], rule}, draft.Value.Len()
	c.Reply.Array(len(ids))
	for _, id := range ids {
		c.Reply.Int(d.delete(c, id))
	}
	deleted := before - draft.Value.Len()
	d.commit(c, deleted > 0, deleted)
	return nil
}

func xAckDel(c *commands.Context, args [][]byte) error {
	draft, err := openGroup(c, args[1], args[2])
	if err != nil {
		return err
	}
	rule, idArgs, err := parseDeletion(args[3:])
	if err != nil || draft.group == nil {
		replyWithNoneFound(c, len(idArgs))
		return err
	}
	ids, err := parseIDs(idArgs)
	if err != nil {
		return err
	}
	d, before, acknowledged := deletion{&draft.streamDraft, args[1], rule}, draft.Value.Len(), 0
	c.Reply.Array(len(ids))
	for _, id := range ids {
		if !acknowledge(c, d.key, draft.group, id) {
			c.Reply.Int(idNotFound)
			continue
		}
		acknowledged++
		c.Reply.Int(max(d.delete(c, id), idDeleted)) // An entry that was already gone counts as deleted.
	}
	d.commit(c, draft.Value.Len() < before, acknowledged)
	return nil
}

// delete applies the rule to one entry, and returns the answer for it.
func (d deletion) delete(c *commands.Context, id stream.ID) int {
	if d.rule == spareReferenced && d.Value.IsNeeded(id) {
		return idSpared
	}
	if d.rule == deleteReferences {
		d.acknowledgeEverywhere(c, id)
	}
	if !d.Value.Delete(id) {
		return idNotFound
	}
	if c.Propagates() {
		c.PropagateAs("XDEL", d.key, id.AppendTo(nil))
	}
	return idDeleted
}

func (d deletion) acknowledgeEverywhere(c *commands.Context, id stream.ID) {
	for group := range d.Value.Groups() {
		acknowledge(c, d.key, group, id)
	}
}

func (d deletion) commit(c *commands.Context, hasDeleted bool, changes int) {
	c.Effects.Replace()
	if hasDeleted {
		d.CommitChanges(keyspace.Stream.Event("xdel"), changes)
	} else {
		d.CommitChanges(metadataEvent(""), changes)
	}
}

// trim is [stream.Stream.Trim] by a rule that concerns the groups. An entry that goes from
// behind a spared one is deleted as by XDEL, since nothing else can tell a replica of it.
func (d deletion) trim(c *commands.Context, t stream.Trim) (removed int) {
	ids, leading := d.Value.Surplus(t, d.rule == spareReferenced), 0
	for entry := range atMost(len(ids), d.Value.Ascend(stream.ID{}, stream.MaxID())) {
		if entry.ID != ids[leading] {
			break
		}
		if leading++; d.rule == deleteReferences {
			d.acknowledgeEverywhere(c, entry.ID)
		}
	}
	if leading > 0 {
		d.Value.Trim(stream.Trim{MaxLength: d.Value.Len() - leading})
		c.PropagateAs("XTRIM", slices.Concat([][]byte{d.key}, exactTrim(d.Value))...)
	}
	for _, id := range ids[leading:] {
		d.delete(c, id)
	}
	return len(ids)
}

// acknowledge takes an entry off a group's pending list, and passes that on.
func acknowledge(c *commands.Context, key []byte, group *stream.Group, id stream.ID) (wasPending bool) {
	if wasPending = group.Acknowledge(id); wasPending && c.Propagates() {
		c.PropagateAs("XACK", key, []byte(group.Name), id.AppendTo(nil))
	}
	return wasPending
}
