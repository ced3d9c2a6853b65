package hashcmd

import (
	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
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
