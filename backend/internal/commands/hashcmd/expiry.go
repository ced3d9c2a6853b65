package hashcmd

import (
	"cmp"
	"slices"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/types/hash"
	"keyway/internal/redis/command"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

// What these commands answer for a field.
const (
	fieldMissing       = -2
	fieldHasNoDeadline = -1
	fieldRefused       = 0
	fieldChanged       = 1
	fieldDeleted       = 2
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
		return fieldHasNoDeadline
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

func fieldTimesToLive(c *commands.Context, args [][]byte, format commands.TimeFormat) error {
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
			c.Reply.Int(fieldHasNoDeadline)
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

const (
	errFieldsTwice  = resp.ServerError("ERR FIELDS keyword specified multiple times")
	errNoFields     = resp.ServerError("ERR missing FIELDS argument")
	errTooFewFields = resp.ServerError("ERR wrong number of arguments")
)

// parseFieldList reads: FIELDS count field ...
func parseFieldList(args [][]byte) (fields [][]byte, err error) {
	if !command.Is(args[0], "fields") {
		return nil, resp.ServerError("ERR Mandatory argument FIELDS is missing or not at the right position")
	}
	count, err := parse.AtLeast(args[1], 1, "ERR Number of fields must be a positive integer")
	if err == nil && count != len(args)-2 {
		err = resp.ServerError("ERR The `numfields` parameter must match the number of arguments")
	}
	return args[2:], err
}

// takeFieldList reads what follows FIELDS among other options: a count, and so many
// groups of stride arguments.
func takeFieldList(o *parse.Options, stride int, badCount resp.ServerError) (fields [][]byte, err error) {
	if !o.More() {
		return nil, badCount
	}
	count, err := parse.AtLeast(o.Next(), 1, badCount)
	if err != nil {
		return nil, err
	}
	if count > len(*o)/stride {
		return nil, errTooFewFields
	}
	fields, *o = (*o)[:count*stride], (*o)[count*stride:]
	return fields, nil
}

func errUnknown(o *parse.Options) error {
	return reply.Errorf("ERR unknown argument: %s", command.Echoed(o.Next()))
}

func fieldDeadline(c *commands.Context, format commands.TimeFormat, arg []byte) (keyspace.Deadline, error) {
	amount, err := parse.Int(arg)
	if err != nil {
		return 0, err
	}
	if amount < 0 {
		return 0, resp.ServerError("ERR invalid expire time, must be >= 0")
	}
	deadline, err := format.Deadline(c, amount)
	if c.IsReplaying { // Valkey allows later ones. This is in the year 4199.
		deadline = min(deadline, hash.MaxDeadline)
	}
	if err != nil || deadline > hash.MaxDeadline {
		return 0, c.InvalidExpiryError()
	}
	return max(deadline, commands.EarliestDeadline), nil
}

// parseFieldExpiry reads the options of HEXPIRE.
func parseFieldExpiry(args [][]byte) (fields [][]byte, when commands.ExpiryCondition, err error) {
	conflicts := false
	for o := parse.Options(args); o.More() && err == nil; {
		var stated commands.ExpiryCondition
		switch {
		case o.Flag("fields"):
			switch {
			case fields != nil:
				err = errFieldsTwice
			case len(o) < 2:
				err = resp.ServerError("ERR FIELDS requires at least numfields and one field argument")
			default:
				fields, err = takeFieldList(&o, 1, "ERR Parameter `numFields` should be greater than 0")
			}
			continue
		case o.Flag("nx"):
			stated.IfNone = true
		case o.Flag("xx"):
			stated.IfAny = true
		case o.Flag("gt"):
			stated.IfLater = true
		case o.Flag("lt"):
			stated.IfSooner = true
		default:
			return nil, when, errUnknown(&o)
		}
		conflicts = conflicts || when != (commands.ExpiryCondition{}) && when != stated
		when = stated
	}
	switch {
	case err != nil:
	case fields == nil:
		err = errNoFields
	case conflicts:
		err = resp.ServerError("ERR Multiple condition flags specified")
	}
	return fields, when, err
}

// fieldAccess is the options of HGETEX and HSETEX.
type fieldAccess struct {
	fields        [][]byte // for HSETEX, each followed by its value
	deadline      keyspace.Deadline
	ifNone, ifAll bool
}

func parseFieldAccess(c *commands.Context, args [][]byte, isSet bool) (a fieldAccess, err error) {
	// Each command has a word for what the other does by default.
	a.deadline = keyspace.KeepDeadline
	stride, word, wordsDeadline := 1, "PERSIST", keyspace.NoDeadline
	if isSet {
		stride, word, a.deadline, wordsDeadline = 2, "KEEPTTL", wordsDeadline, a.deadline
	}
	unstated := a.deadline
	for o := parse.Options(args); o.More() && err == nil; {
		format, isTime := takeTimeFormat(&o)
		isWord := !isTime && (isSet && o.Flag("keepttl") || !isSet && o.Flag("persist"))
		switch {
		case (isTime || isWord) && a.deadline != unstated:
			err = reply.Errorf("ERR Only one of EX, PX, EXAT, PXAT or %s arguments can be specified", word)
		case isWord:
			a.deadline = wordsDeadline
		case isTime && !o.More():
			err = resp.ServerError("ERR missing expire time")
		case isTime:
			a.deadline, err = fieldDeadline(c, format, o.Next())
		case isSet && (command.Is(o[0], "fnx") || command.Is(o[0], "fxx")):
			if a.ifNone || a.ifAll {
				err = resp.ServerError("ERR Only one of FXX or FNX arguments can be specified")
			}
			a.ifNone = command.Is(o.Next(), "fnx")
			a.ifAll = !a.ifNone
		case !o.Flag("fields"):
			err = errUnknown(&o)
		case a.fields != nil:
			err = errFieldsTwice
		default:
			a.fields, err = takeFieldList(&o, stride, "ERR invalid number of fields")
		}
	}
	if err == nil && a.fields == nil {
		err = errNoFields
	}
	return a, err
}

// takeTimeFormat takes the next argument if it is EX, PX, EXAT or PXAT.
func takeTimeFormat(o *parse.Options) (format commands.TimeFormat, found bool) {
	for format, keyword := range commands.TimeKeywords() {
		if o.Flag(keyword) {
			return commands.TimeFormat(format), true
		}
	}
	return 0, false
}
