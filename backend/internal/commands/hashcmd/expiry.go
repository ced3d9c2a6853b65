package hashcmd

import (
	"cmp"
	"slices"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
)

// What these commands answer for a field.
const (
	fieldMissing = -2
	fieldLasts   = -1
	fieldRefused = 0
	fieldChanged = 1
	fieldDeleted = 2
)

// fieldChange gives fields of one hash the same deadline.
type fieldChange struct {
	hashDraft
	context  *commands.Context
	key      []byte
	deadline keyspace.Deadline
	// deletes says that the deadline has passed.
	deletes bool
	changed [][]byte
}

func changeFields(c *commands.Context, h hashDraft, key []byte, deadline keyspace.Deadline) fieldChange {
	c.Effects.Replace()
	return fieldChange{hashDraft: h, context: c, key: key, deadline: deadline, deletes: deadline > keyspace.NoDeadline && c.HasPassed(deadline)}
}

func (f *fieldChange) apply(field []byte, when commands.ExpiryCondition) (outcome int) {
	_, found := f.Get(field)
	switch current := f.Deadline(field); {
	case !found:
		return fieldMissing
	case f.deadline == keyspace.KeepDeadline, f.deadline == keyspace.NoDeadline && current == keyspace.NoDeadline:
		return fieldLasts
	case !when.Allows(current, f.deadline):
		return fieldRefused
	}
	f.changed = append(f.changed, field)
	if f.deletes {
		f.Delete(field)
		return fieldDeleted
	}
	f.SetDeadline(field, f.deadline)
	return fieldChanged
}

func (f *fieldChange) finish(changes int) {
	switch {
	case len(f.changed) == 0:
	case f.deletes:
		f.commit("hdel", changes)
		f.context.PropagateAs("HDEL", slices.Insert(f.changed, 0, f.key)...)
	case f.deadline == keyspace.NoDeadline:
		f.commit("hpersist", changes)
		propagateDeadline(f.context, f.key, f.deadline, f.changed...)
	default:
		f.commit("hexpire", changes)
		propagateDeadline(f.context, f.key, f.deadline, f.changed...)
	}
}

func propagateDeadline(c *commands.Context, key []byte, deadline keyspace.Deadline, fields ...[]byte) {
	if !c.Propagates() {
		return
	}
	name, args := "HPERSIST", [][]byte{key}
	if deadline != keyspace.NoDeadline {
		name, args = "HPEXPIREAT", append(args, commands.Decimal(deadline))
	}
	c.PropagateAs(name, slices.Concat(args, [][]byte{[]byte("FIELDS"), commands.Decimal(len(fields))}, fields)...)
}

// propagateKept passes on a new value for a field that has kept its deadline.
func propagateKept(c *commands.Context, h *hashDraft, key, field, value []byte) {
	c.PropagateAs("HSET", key, field, value)
	if deadline := h.Deadline(field); deadline != keyspace.NoDeadline {
		propagateDeadline(c, key, deadline, field)
	}
}

// changeDeadlines answers for each field with what became of it.
func changeDeadlines(c *commands.Context, h hashDraft, key []byte, fields [][]byte, deadline keyspace.Deadline, when commands.ExpiryCondition) {
	change := changeFields(c, h, key, deadline)
	c.Reply.Array(len(fields))
	for _, field := range fields {
		c.Reply.Int(change.apply(field, when))
	}
	if deadline == keyspace.NoDeadline {
		change.finish(1) // Redis counts HPERSIST once.
	} else {
		change.finish(len(change.changed))
	}
}

func expireFields(c *commands.Context, args [][]byte, format commands.TimeFormat) error {
	deadline, timeErr := fieldDeadline(c, format, args[2])
	fields, when, optionsErr := parseFieldExpiry(args[3:])
	h, err := openHash(c, args[1], fields, 1)
	if err = cmp.Or(err, timeErr, optionsErr); err == nil {
		changeDeadlines(c, h, args[1], fields, deadline, when)
	}
	return err
}

func hPersist(c *commands.Context, args [][]byte) error {
	fields, listErr := parseFieldList(args[2:])
	h, err := openHash(c, args[1], fields, 1)
	if err = cmp.Or(err, listErr); err == nil {
		changeDeadlines(c, h, args[1], fields, keyspace.NoDeadline, commands.ExpiryCondition{})
	}
	return err
}

func tellFields(c *commands.Context, args [][]byte, format commands.TimeFormat) error {
	fields, listErr := parseFieldList(args[2:])
	h, err := readHash(c, args[1])
	if err = cmp.Or(err, listErr); err != nil {
		return err
	}
	unit, zero := format.Scale(c)
	c.Reply.Array(len(fields))
	for _, field := range fields {
		_, found := h.Get(field)
		switch deadline := h.Deadline(field); {
		case !found:
			c.Reply.Int(fieldMissing)
		case deadline == keyspace.NoDeadline:
			c.Reply.Int(fieldLasts)
		default:
			c.Reply.Int64((int64(deadline) - zero + unit - 1) / unit)
		}
	}
	return nil
}

// takeFields answers with each field's value, and then gives the field to change.
func takeFields(c *commands.Context, change *fieldChange, fields [][]byte) {
	c.Reply.Array(len(fields))
	for _, field := range fields {
		c.Reply.BulkOrNull(change.Get(field))
		change.apply(field, commands.ExpiryCondition{})
	}
	change.finish(len(change.changed))
}

func hGetEx(c *commands.Context, args [][]byte) error {
	access, optionsErr := parseFieldAccess(c, args[2:], false)
	h, err := openHash(c, args[1], access.fields, 1)
	if err = cmp.Or(err, optionsErr); err == nil {
		change := changeFields(c, h, args[1], access.deadline)
		takeFields(c, &change, access.fields)
	}
	return err
}

func hGetDel(c *commands.Context, args [][]byte) error {
	fields, listErr := parseFieldList(args[2:])
	h, err := openHash(c, args[1], fields, 1)
	if err = cmp.Or(err, listErr); err == nil {
		change := changeFields(c, h, args[1], commands.EarliestDeadline)
		change.deletes = true // also in a replay, where no deadline has passed
		takeFields(c, &change, fields)
	}
	return err
}

func hSetEx(c *commands.Context, args [][]byte) error {
	access, err := parseFieldAccess(c, args[2:], true)
	if err != nil {
		return err
	}
	key, pairs := args[1], slices.Chunk(access.fields, 2)
	h, err := openHash(c, key, access.fields, 2)
	if err != nil {
		return err
	}
	change := changeFields(c, h, key, access.deadline)
	for pair := range pairs {
		if _, found := change.Get(pair[0]); found && access.ifNone || !found && access.ifAll {
			c.Reply.Flag(false)
			return nil
		}
	}
	for pair := range pairs {
		if access.deadline == keyspace.KeepDeadline {
			change.Set(pair[0], pair[1], keyspace.KeepDeadline)
			propagateKept(c, &change.hashDraft, key, pair[0], pair[1])
		} else {
			change.Set(pair[0], pair[1], keyspace.NoDeadline)
		}
	}
	change.commit("hset", len(access.fields)/2)
	if access.deadline != keyspace.KeepDeadline && c.Propagates() {
		c.PropagateAs("HSET", slices.Concat([][]byte{key}, access.fields)...)
	}
	for pair := range pairs {
		change.apply(pair[0], commands.ExpiryCondition{})
	}
	change.finish(0) // Each field has been counted.
	c.Reply.Flag(true)
	return nil
}
