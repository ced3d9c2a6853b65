package backend

import (
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/types/hash"
	"keyway/internal/command"
	"keyway/internal/redis/reply"
	"keyway/internal/resp"
)

const (
	errFieldsTwice  = resp.ServerError("ERR FIELDS keyword specified multiple times")
	errNoFields     = resp.ServerError("ERR missing FIELDS argument")
	errTooFewFields = resp.ServerError("ERR wrong number of arguments")
)

// parseFieldList reads: FIELDS count field ...
func parseFieldList(args [][]byte) (fields [][]byte, err error) {
	if !is(args[0], "fields") {
		return nil, resp.ServerError("ERR Mandatory argument FIELDS is missing or not at the right position")
	}
	count, err := parseAtLeast(args[1], 1, "ERR Number of fields must be a positive integer")
	if err == nil && count != len(args)-2 {
		err = resp.ServerError("ERR The `numfields` parameter must match the number of arguments")
	}
	return args[2:], err
}

// fields reads what follows FIELDS among other options: a count, and so many
// groups of stride arguments.
func (o *options) fields(stride int, badCount resp.ServerError) (fields [][]byte, err error) {
	if !o.more() {
		return nil, badCount
	}
	count, err := parseAtLeast(o.next(), 1, badCount)
	if err != nil {
		return nil, err
	}
	if count > len(o.rest)/stride {
		return nil, errTooFewFields
	}
	fields, o.rest = o.rest[:count*stride], o.rest[count*stride:]
	return fields, nil
}

func (o *options) errUnknown() error {
	return reply.Errorf("ERR unknown argument: %s", command.Echoed(o.next()))
}

func (format timeFormat) fieldDeadline(c *client, arg []byte) (keyspace.Deadline, error) {
	amount, err := parseInt(arg)
	if err != nil {
		return 0, err
	}
	if amount < 0 {
		return 0, resp.ServerError("ERR invalid expire time, must be >= 0")
	}
	deadline, err := format.deadline(c, amount)
	if c.isReplaying { // Valkey allows later ones. This is in the year 4199.
		deadline = min(deadline, hash.MaxDeadline)
	}
	if err != nil || deadline > hash.MaxDeadline {
		return 0, c.errInvalidExpiry()
	}
	return max(deadline, earliestDeadline), nil
}

// parseFieldExpiry reads the options of HEXPIRE.
func parseFieldExpiry(args [][]byte) (fields [][]byte, when expiryCondition, err error) {
	conflicts := false
	for o := (options{args}); o.more() && err == nil; {
		var stated expiryCondition
		switch {
		case o.flag("fields"):
			switch {
			case fields != nil:
				err = errFieldsTwice
			case len(o.rest) < 2:
				err = resp.ServerError("ERR FIELDS requires at least numfields and one field argument")
			default:
				fields, err = o.fields(1, "ERR Parameter `numFields` should be greater than 0")
			}
			continue
		case o.flag("nx"):
			stated.ifNone = true
		case o.flag("xx"):
			stated.ifAny = true
		case o.flag("gt"):
			stated.ifLater = true
		case o.flag("lt"):
			stated.ifSooner = true
		default:
			return nil, when, o.errUnknown()
		}
		conflicts = conflicts || when != (expiryCondition{}) && when != stated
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

func (c *client) parseFieldAccess(args [][]byte, isSet bool) (a fieldAccess, err error) {
	// Each command has a word for what the other does by default.
	a.deadline = keyspace.KeepDeadline
	stride, word, wordsDeadline := 1, "PERSIST", keyspace.NoDeadline
	if isSet {
		stride, word, a.deadline, wordsDeadline = 2, "KEEPTTL", wordsDeadline, a.deadline
	}
	unstated := a.deadline
	for o := (options{args}); o.more() && err == nil; {
		format, isTime := o.timeFormat()
		isWord := !isTime && (isSet && o.flag("keepttl") || !isSet && o.flag("persist"))
		switch {
		case (isTime || isWord) && a.deadline != unstated:
			err = reply.Errorf("ERR Only one of EX, PX, EXAT, PXAT or %s arguments can be specified", word)
		case isWord:
			a.deadline = wordsDeadline
		case isTime && !o.more():
			err = resp.ServerError("ERR missing expire time")
		case isTime:
			a.deadline, err = format.fieldDeadline(c, o.next())
		case isSet && (is(o.rest[0], "fnx") || is(o.rest[0], "fxx")):
			if a.ifNone || a.ifAll {
				err = resp.ServerError("ERR Only one of FXX or FNX arguments can be specified")
			}
			a.ifNone = is(o.next(), "fnx")
			a.ifAll = !a.ifNone
		case !o.flag("fields"):
			err = o.errUnknown()
		case a.fields != nil:
			err = errFieldsTwice
		default:
			a.fields, err = o.fields(stride, "ERR invalid number of fields")
		}
	}
	if err == nil && a.fields == nil {
		err = errNoFields
	}
	return a, err
}

// timeFormat takes the next argument if it is EX, PX, EXAT or PXAT.
func (o *options) timeFormat() (format timeFormat, found bool) {
	for format, keyword := range timeKeywords() {
		if o.flag(keyword) {
			return timeFormat(format), true
		}
	}
	return 0, false
}
