package stringcmd

import (
	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/internal/command"
)

// setOptions is the options of SET, and of GETEX, which shares the expiry ones.
type setOptions struct {
	ifMissing, ifPresent, get bool
	keepDeadline, persist     bool
	expires                   bool
	format                    commands.TimeFormat
	time                      []byte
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
		case s.takeExpiry(&o):
		case !s.ifPresent && o.Flag("nx"):
			s.ifMissing = true
		case !s.ifMissing && o.Flag("xx"):
			s.ifPresent = true
		case o.Flag("get"):
			s.get = true
		case !s.expires && o.Flag("keepttl"):
			s.keepDeadline = true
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
	refused := s.ifMissing && old != nil || s.ifPresent && old == nil
	switch {
	case refused:
	case s.expires:
		c.DB.PutString(key, old, value, deadline, keyspace.String.Event("set"), keyspace.Generic.Event("expire"))
		if c.Propagates() {
			c.PropagateAs("SET", key, value, []byte("PXAT"), commands.Decimal(deadline))
		}
	default:
		c.DB.PutString(key, old, value, deadline, keyspace.String.Event("set"))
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
