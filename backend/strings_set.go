package backend

import "keyway/backend/internal/keyspace"

// setOptions is the options of SET, and of GETEX, which shares the expiry ones.
type setOptions struct {
	ifMissing, ifPresent, get bool
	keepDeadline, persist     bool
	expires                   bool
	format                    timeFormat
	time                      []byte
}

// takeExpiry consumes EX, PX, EXAT or PXAT, unless another kind came before.
func (s *setOptions) takeExpiry(o *options) bool {
	if s.keepDeadline || s.persist {
		return false
	}
	for format, keyword := range timeKeywords() {
		if (!s.expires || s.format == timeFormat(format)) && o.with(keyword, 1) {
			s.expires, s.format, s.time = true, timeFormat(format), o.next()
			return true
		}
	}
	return false
}

func (s *setOptions) deadline(c *client) (keyspace.Deadline, error) {
	switch {
	case s.keepDeadline:
		return keyspace.KeepDeadline, nil
	case !s.expires:
		return keyspace.NoDeadline, nil
	}
	amount, err := parseInt(s.time)
	if err != nil {
		return 0, err
	}
	if amount <= 0 {
		return 0, c.errInvalidExpiry()
	}
	return s.format.deadline(c, amount)
}

func setString(c *client, args [][]byte) error {
	var s setOptions
	for o := (options{args[3:]}); o.more(); {
		switch {
		case s.takeExpiry(&o):
		case !s.ifPresent && o.flag("nx"):
			s.ifMissing = true
		case !s.ifMissing && o.flag("xx"):
			s.ifPresent = true
		case o.flag("get"):
			s.get = true
		case !s.expires && o.flag("keepttl"):
			s.keepDeadline = true
		default:
			return errSyntax
		}
	}
	return c.set(args[1], args[2], &s)
}

func (format timeFormat) setEx(c *client, args [][]byte) error {
	return c.set(args[1], args[3], &setOptions{expires: true, format: format, time: args[2]})
}

func (c *client) set(key, value []byte, s *setOptions) error {
	deadline, err := s.deadline(c)
	if err != nil {
		return err
	}
	if s.get {
		if _, err := c.replyWithString(key); err != nil {
			return err
		}
	}
	old := c.db.Edit(key)
	refused := s.ifMissing && old != nil || s.ifPresent && old == nil
	switch {
	case refused:
	case s.expires:
		c.db.PutString(key, old, value, deadline, keyspace.String.Event("set"), keyspace.Generic.Event("expire"))
		if c.propagates() {
			c.propagateAs("SET", key, value, []byte("PXAT"), decimal(deadline))
		}
	default:
		c.db.PutString(key, old, value, deadline, keyspace.String.Event("set"))
	}
	switch {
	case s.get:
	case refused:
		c.reply.Null()
	default:
		c.reply.OK()
	}
	return nil
}

func getEx(c *client, args [][]byte) error {
	var s setOptions
	for o := (options{args[2:]}); o.more(); {
		switch {
		case s.takeExpiry(&o):
		case !s.expires && o.flag("persist"):
			s.persist = true
		default:
			return errSyntax
		}
	}
	entry, err := c.replyWithString(args[1])
	if entry == nil || err != nil {
		return err
	}
	deadline, err := s.deadline(c)
	switch {
	case err != nil:
		return err
	case s.expires:
		c.expireAt(entry, deadline)
	case s.persist:
		c.persist(entry)
	}
	return nil
}
