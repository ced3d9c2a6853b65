package backend

import (
	"cmp"
	"slices"

	"keyway/backend/internal/keyspace"
)

// These commands are passed on as HSET, HDEL, HPEXPIREAT and HPERSIST, which every
// server with field expiry has.
func hashExpiryCommands() family {
	return family{
		"hexpire":      inSeconds.expireFields,
		"hpexpire":     inMillis.expireFields,
		"hexpireat":    atSeconds.expireFields,
		"hpexpireat":   atMillis.expireFields,
		"httl":         inSeconds.tellFields,
		"hpttl":        inMillis.tellFields,
		"hexpiretime":  atSeconds.tellFields,
		"hpexpiretime": atMillis.tellFields,
		"hpersist":     hPersist,
		"hgetex":       hGetEx,
		"hsetex":       hSetEx,
		"hgetdel":      hGetDel,
	}
}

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
	client   *client
	key      []byte
	deadline keyspace.Deadline
	// deletes says that the deadline has passed.
	deletes bool
	changed [][]byte
}

func (c *client) changeFields(h hashDraft, key []byte, deadline keyspace.Deadline) fieldChange {
	c.propagateOnlyEffects()
	return fieldChange{hashDraft: h, client: c, key: key, deadline: deadline, deletes: deadline > keyspace.NoDeadline && c.hasPassed(deadline)}
}

func (f *fieldChange) apply(field []byte, when expiryCondition) (outcome int) {
	_, found := f.Get(field)
	switch current := f.Deadline(field); {
	case !found:
		return fieldMissing
	case f.deadline == keyspace.KeepDeadline, f.deadline == keyspace.NoDeadline && current == keyspace.NoDeadline:
		return fieldLasts
	case !when.allows(current, f.deadline):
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
		f.client.propagateAs("HDEL", slices.Insert(f.changed, 0, f.key)...)
	case f.deadline == keyspace.NoDeadline:
		f.commit("hpersist", changes)
		f.client.propagateDeadline(f.key, f.deadline, f.changed...)
	default:
		f.commit("hexpire", changes)
		f.client.propagateDeadline(f.key, f.deadline, f.changed...)
	}
}

func (c *client) propagateDeadline(key []byte, deadline keyspace.Deadline, fields ...[]byte) {
	if !c.propagates() {
		return
	}
	name, args := "HPERSIST", [][]byte{key}
	if deadline != keyspace.NoDeadline {
		name, args = "HPEXPIREAT", append(args, decimal(deadline))
	}
	c.propagateAs(name, slices.Concat(args, [][]byte{[]byte("FIELDS"), decimal(len(fields))}, fields)...)
}

// propagateKept passes on a new value for a field that has kept its deadline.
func (c *client) propagateKept(h *hashDraft, key, field, value []byte) {
	c.propagateAs("HSET", key, field, value)
	if deadline := h.Deadline(field); deadline != keyspace.NoDeadline {
		c.propagateDeadline(key, deadline, field)
	}
}

// changeDeadlines answers for each field with what became of it.
func (c *client) changeDeadlines(h hashDraft, key []byte, fields [][]byte, deadline keyspace.Deadline, when expiryCondition) {
	change := c.changeFields(h, key, deadline)
	c.reply.Array(len(fields))
	for _, field := range fields {
		c.reply.Int(change.apply(field, when))
	}
	if deadline == keyspace.NoDeadline {
		change.finish(1) // Redis counts HPERSIST once.
	} else {
		change.finish(len(change.changed))
	}
}

func (format timeFormat) expireFields(c *client, args [][]byte) error {
	deadline, timeErr := format.fieldDeadline(c, args[2])
	fields, when, optionsErr := parseFieldExpiry(args[3:])
	h, err := c.openHash(args[1], fields, 1)
	if err = cmp.Or(err, timeErr, optionsErr); err == nil {
		c.changeDeadlines(h, args[1], fields, deadline, when)
	}
	return err
}

func hPersist(c *client, args [][]byte) error {
	fields, listErr := parseFieldList(args[2:])
	h, err := c.openHash(args[1], fields, 1)
	if err = cmp.Or(err, listErr); err == nil {
		c.changeDeadlines(h, args[1], fields, keyspace.NoDeadline, expiryCondition{})
	}
	return err
}

func (format timeFormat) tellFields(c *client, args [][]byte) error {
	fields, listErr := parseFieldList(args[2:])
	h, err := c.readHash(args[1])
	if err = cmp.Or(err, listErr); err != nil {
		return err
	}
	unit, zero := format.scale(c)
	c.reply.Array(len(fields))
	for _, field := range fields {
		_, found := h.Get(field)
		switch deadline := h.Deadline(field); {
		case !found:
			c.reply.Int(fieldMissing)
		case deadline == keyspace.NoDeadline:
			c.reply.Int(fieldLasts)
		default:
			c.reply.Int64((int64(deadline) - zero + unit - 1) / unit)
		}
	}
	return nil
}

// takeFields answers with each field's value, and then gives the field to change.
func (c *client) takeFields(change *fieldChange, fields [][]byte) {
	c.reply.Array(len(fields))
	for _, field := range fields {
		c.reply.BulkOrNull(change.Get(field))
		change.apply(field, expiryCondition{})
	}
	change.finish(len(change.changed))
}

func hGetEx(c *client, args [][]byte) error {
	access, optionsErr := c.parseFieldAccess(args[2:], false)
	h, err := c.openHash(args[1], access.fields, 1)
	if err = cmp.Or(err, optionsErr); err == nil {
		change := c.changeFields(h, args[1], access.deadline)
		c.takeFields(&change, access.fields)
	}
	return err
}

func hGetDel(c *client, args [][]byte) error {
	fields, listErr := parseFieldList(args[2:])
	h, err := c.openHash(args[1], fields, 1)
	if err = cmp.Or(err, listErr); err == nil {
		change := c.changeFields(h, args[1], earliestDeadline)
		change.deletes = true // also in a replay, where no deadline has passed
		c.takeFields(&change, fields)
	}
	return err
}

func hSetEx(c *client, args [][]byte) error {
	access, err := c.parseFieldAccess(args[2:], true)
	if err != nil {
		return err
	}
	key, pairs := args[1], slices.Chunk(access.fields, 2)
	h, err := c.openHash(key, access.fields, 2)
	if err != nil {
		return err
	}
	change := c.changeFields(h, key, access.deadline)
	for pair := range pairs {
		if _, found := change.Get(pair[0]); found && access.ifNone || !found && access.ifAll {
			c.reply.Flag(false)
			return nil
		}
	}
	for pair := range pairs {
		if access.deadline == keyspace.KeepDeadline {
			change.Set(pair[0], pair[1], keyspace.KeepDeadline)
			c.propagateKept(&change.hashDraft, key, pair[0], pair[1])
		} else {
			change.Set(pair[0], pair[1], keyspace.NoDeadline)
		}
	}
	change.commit("hset", len(access.fields)/2)
	if access.deadline != keyspace.KeepDeadline && c.propagates() {
		c.propagateAs("HSET", slices.Concat([][]byte{key}, access.fields)...)
	}
	for pair := range pairs {
		change.apply(pair[0], expiryCondition{})
	}
	change.finish(0) // Each field has been counted.
	c.reply.Flag(true)
	return nil
}
