package stringcmd

import (
	"math"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

// setOptions is the options of SET. GETEX, MSETEX and INCREX share some of them.
type setOptions struct {
	ifMissing, ifPresent, get bool
	keepDeadline, persist     bool
	expires                   bool
	format                    commands.TimeFormat
	time                      []byte
	condition                 condition
}

// takeShared consumes an option that both SET and MSETEX have, unless it contradicts an earlier one.
func (s *setOptions) takeShared(o *parse.Options) bool {
	switch {
	case s.takeExpiry(o):
	case !s.ifPresent && o.Flag("nx"):
		s.ifMissing = true
	case !s.ifMissing && o.Flag("xx"):
		s.ifPresent = true
	case !s.expires && o.Flag("keepttl"):
		s.keepDeadline = true
	default:
		return false
	}
	return true
}

// refuses reports whether NX or XX keeps a key from being set.
func (s *setOptions) refuses(old *keyspace.Entry) bool {
	return s.ifMissing && old != nil || s.ifPresent && old == nil
}

// takeExpiry consumes EX, PX, EXAT or PXAT, unless another kind came before.
func (s *setOptions) takeExpiry(o *parse.Options) bool {
	if s.keepDeadline || s.persist {
		return false
	}
	for format, keyword := range commands.TimeKeywords() {
		if (!s.expires || s.format == commands.TimeFormat(format)) && o.With(keyword, 1) {
			s.expires, s.format, s.time = true, commands.TimeFormat(format), o.Next()
			return true
		}
	}
	return false
}

func (s *setOptions) deadline(c *commands.Context) (keyspace.Deadline, error) {
	switch {
	case s.keepDeadline:
		return keyspace.KeepDeadline, nil
	case !s.expires:
		return keyspace.NoDeadline, nil
	}
	amount, err := parse.Int(s.time)
	if err != nil {
		return 0, err
	}
	if amount <= 0 {
		return 0, c.InvalidExpiryError()
	}
	return s.format.Deadline(c, amount)
}

func setString(c *commands.Context, args [][]byte) error {
	var s setOptions
	for o := parse.Options(args[3:]); o.More(); {
		switch {
		case s.takeShared(&o):
		case o.Flag("get"):
			s.get = true
		case !s.ifMissing && !s.ifPresent && s.condition.take(&o): // Redis takes NX and XX only after a condition.
		default:
			return command.ErrSyntax
		}
	}
	return set(c, args[1], args[2], &s)
}

func setEx(c *commands.Context, args [][]byte, format commands.TimeFormat) error {
	return set(c, args[1], args[3], &setOptions{expires: true, format: format, time: args[2]})
}

func set(c *commands.Context, key, value []byte, s *setOptions) error {
	deadline, err := s.deadline(c)
	if err != nil {
		return err
	}
	if s.get {
		if _, err := replyWithString(c, key); err != nil {
			return err
		}
	}
	old := c.DB.Edit(key)
	refused, isConditional := s.refuses(old), s.condition.test != always
	if isConditional && !refused {
		holds, err := s.condition.holdsFor(old)
		if err != nil {
			return err
		}
		refused = !holds
	}
	switch {
	case refused:
	case s.expires:
		c.DB.PutString(key, old, value, deadline, keyspace.String.Event("set"), keyspace.Generic.Event("expire"))
	default:
		c.DB.PutString(key, old, value, deadline, keyspace.String.Event("set"))
	}
	if !refused && (s.expires || isConditional) {
		propagateSet(c, key, value, deadline)
	}
	switch {
	case s.get:
	case refused:
		c.Reply.Null()
	default:
		c.Reply.OK()
	}
	return nil
}

// propagateSet passes a write on as a SET that depends neither on the clock nor on a version of Redis after 7.2.
func propagateSet(c *commands.Context, key, value []byte, deadline keyspace.Deadline) {
	switch {
	case !c.Propagates():
	case deadline == keyspace.NoDeadline:
		c.PropagateAs("SET", key, value)
	case deadline == keyspace.KeepDeadline:
		c.PropagateAs("SET", key, value, []byte("KEEPTTL"))
	default:
		c.PropagateAs("SET", key, value, []byte("PXAT"), commands.Decimal(deadline))
	}
}

func msetEx(c *commands.Context, args [][]byte) error {
	count, err := parse.Between(args[1], 1, math.MaxInt32)
	if err != nil {
		return resp.ServerError("ERR invalid numkeys value")
	}
	if 2*count > len(args[2:]) {
		return resp.ServerError("ERR wrong number of key-value pairs")
	}
	pairs, s := args[2:2+2*count], setOptions{}
	for o := parse.Options(args[2+2*count:]); o.More(); {
		if !s.takeShared(&o) {
			return command.ErrSyntax
		}
	}
	deadline, err := s.deadline(c)
	if err != nil {
		return err
	}
	for i := 0; i < len(pairs) && (s.ifMissing || s.ifPresent); i += 2 {
		if s.refuses(c.DB.Edit(pairs[i])) {
			c.Reply.Int(0)
			return nil
		}
	}
	events := []keyspace.Event{keyspace.Generic.Event("expire"), keyspace.String.Event("set")} // SET has them the other way round.
	if !s.expires {
		events = events[1:]
	}
	for i := 0; i < len(pairs); i += 2 {
		c.DB.PutString(pairs[i], c.DB.Edit(pairs[i]), pairs[i+1], deadline, events...)
		propagateSet(c, pairs[i], pairs[i+1], deadline)
	}
	c.Reply.Int(1)
	return nil
}

func getEx(c *commands.Context, args [][]byte) error {
	var s setOptions
	for o := parse.Options(args[2:]); o.More(); {
		switch {
		case s.takeExpiry(&o):
		case !s.expires && o.Flag("persist"):
			s.persist = true
		default:
			return command.ErrSyntax
		}
	}
	entry, err := replyWithString(c, args[1])
	if entry == nil || err != nil {
		return err
	}
	deadline, err := s.deadline(c)
	switch {
	case err != nil:
		return err
	case s.expires:
		c.ExpireAt(entry, deadline)
	case s.persist:
		c.Persist(entry)
	}
	return nil
}
