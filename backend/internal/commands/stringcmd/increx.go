package stringcmd

import (
	"cmp"
	"math"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/internal/redis/command"
	"keyway/internal/redis/number"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

const errBoundsCrossed = resp.ServerError("ERR LBOUND can't be greater than UBOUND")

// incrExRequest is the options of INCREX, each of which may be given once.
type incrExRequest struct {
	expiry setOptions
	// ifLasting is ENX: only a key without a deadline gets one.
	ifLasting bool
	step      boundedStep
	bounds    bounds
}

// bounds are read last, since only then is it known what kind of number they are.
type bounds struct {
	least, most       []byte
	hasLeast, hasMost bool
	// saturate stops a counter at a bound. Otherwise a step that would cross one is not taken.
	saturate bool
}

// boundedStep is the arithmetic of INCREX for one kind of number.
type boundedStep interface {
	setBounds(bounds) error
	// take replies with the counter's new value and with how far it has moved. It returns that
	// value, or nil if the step is not taken.
	take(w *reply.Writer, counter []byte, saturate bool) ([]byte, error)
	event() keyspace.Event
}

func parseIncrExRequest(o parse.Options) (r incrExRequest, err error) {
	for o.More() && err == nil {
		switch {
		case r.step == nil && o.With("byint", 1):
			r.step, err = parseIntegerStep(o.Next())
		case r.step == nil && o.With("byfloat", 1):
			r.step, err = parseFloatStep(o.Next())
		case !r.bounds.hasLeast && o.With("lbound", 1):
			r.bounds.least, r.bounds.hasLeast = o.Next(), true
		case !r.bounds.hasMost && o.With("ubound", 1):
			r.bounds.most, r.bounds.hasMost = o.Next(), true
		case !r.bounds.saturate && o.Flag("saturate"):
			r.bounds.saturate = true
		case !r.expiry.expires && r.expiry.takeExpiry(&o):
		case !r.expiry.expires && !r.expiry.persist && !r.ifLasting && o.Flag("persist"):
			r.expiry.persist = true
		case !r.expiry.persist && !r.ifLasting && o.Flag("enx"):
			r.ifLasting = true
		default:
			err = command.ErrSyntax
		}
	}
	if err != nil {
		return r, err
	}
	if r.step == nil {
		r.step = &integerStep{by: 1}
	}
	if err = r.step.setBounds(r.bounds); err == nil && r.ifLasting && !r.expiry.expires {
		err = resp.ServerError("ERR ENX flag requires an expiration")
	}
	return r, err
}

func incrEx(c *commands.Context, args [][]byte) error {
	request, err := parseIncrExRequest(args[2:])
	if err != nil {
		return err
	}
	deadline, err := request.expiry.deadline(c)
	if err != nil {
		return err
	}
	entry, counter, err := editNumber(c, args[1])
	if err != nil {
		return err
	}
	if counter, err = request.step.take(&c.Reply, counter, request.bounds.saturate); counter == nil {
		return err
	}
	events := []keyspace.Event{request.step.event()}
	switch hasDeadline := entry != nil && c.DB.Deadline(entry) != keyspace.NoDeadline; {
	case request.expiry.persist && hasDeadline:
		events = append(events, keyspace.Generic.Event("persist"))
	case !request.expiry.expires, request.ifLasting && hasDeadline:
		deadline = keyspace.KeepDeadline
	case !c.HasPassed(deadline):
		events = append(events, keyspace.Generic.Event("expire"))
	default:
		if entry != nil {
			c.ExpireAt(entry, deadline)
		}
		return nil
	}
	c.DB.PutString(args[1], entry, counter, deadline, events...)
	propagateSet(c, args[1], counter, deadline)
	return nil
}

// parseBounds replaces the ends of a range by those that were given.
func parseBounds[Number any](b bounds, least, most *Number, parse func([]byte) (Number, bool), fault string) error {
	var ok bool
	if b.hasLeast {
		if *least, ok = parse(b.least); !ok {
			return reply.Errorf("ERR LBOUND %s", fault)
		}
	}
	if b.hasMost {
		if *most, ok = parse(b.most); !ok {
			return reply.Errorf("ERR UBOUND %s", fault)
		}
	}
	return nil
}

type integerStep struct{ by, least, most int64 }

func parseIntegerStep(arg []byte) (boundedStep, error) {
	by, ok := resp.ParseInt(arg)
	if !ok {
		return nil, resp.ServerError("ERR Increment is not an integer or out of range")
	}
	return &integerStep{by: by}, nil
}

func (*integerStep) event() keyspace.Event { return keyspace.String.Event("incrby") }

func (s *integerStep) setBounds(b bounds) error {
	s.least, s.most = math.MinInt64, math.MaxInt64
	err := parseBounds(b, &s.least, &s.most, resp.ParseInt, "is not an integer or out of range")
	if err == nil && s.least > s.most {
		return errBoundsCrossed
	}
	return err
}

func (s *integerStep) take(w *reply.Writer, counter []byte, saturate bool) ([]byte, error) {
	old, err := parse.Int(counter)
	if err != nil {
		return nil, err
	}
	sum, overflow := commands.AddChecked(old, s.by)
	next := min(max(sum, s.least), s.most)
	switch {
	case !saturate && (overflow != nil || next != sum):
		w.Array(2)
		w.Int64(old)
		w.Int(0)
		return nil, nil
	case overflow != nil && s.by > 0:
		next = s.most
	case overflow != nil:
		next = s.least
	}
	moved := next - old
	if cmp.Compare(moved, 0) != cmp.Compare(next, old) {
		return nil, resp.ServerError("ERR applied increment would overflow")
	}
	w.Array(2)
	w.Int64(next)
	w.Int64(moved)
	return commands.Decimal(next), nil
}

type floatStep struct{ by, least, most number.Extended }

func parseFloatStep(arg []byte) (boundedStep, error) {
	switch by, ok := number.ParseExtended(arg); {
	case !ok:
		return nil, resp.ServerError("ERR Increment is not a valid float")
	case by.IsInfinite():
		return nil, resp.ServerError("ERR BYFLOAT increment cannot be Infinity")
	default:
		return &floatStep{by: by}, nil
	}
}

func (*floatStep) event() keyspace.Event { return keyspace.String.Event("incrbyfloat") }

func (s *floatStep) setBounds(b bounds) error {
	s.least, s.most = number.MaxExtended().Negated(), number.MaxExtended()
	err := parseBounds(b, &s.least, &s.most, number.ParseExtended, "is not a valid float")
	if err == nil && s.least.Compare(s.most) > 0 {
		return errBoundsCrossed
	}
	return err
}

func (s *floatStep) take(w *reply.Writer, counter []byte, saturate bool) ([]byte, error) {
	old, ok := number.ParseExtended(counter)
	switch {
	case !ok:
		return nil, parse.ErrNotFloat
	case old.IsInfinite():
		return nil, resp.ServerError("ERR value cannot be Infinity")
	}
	next := old.Plus(s.by)
	switch isLow, isHigh := next.Compare(s.least) < 0, next.Compare(s.most) > 0; {
	case !saturate && (isLow || isHigh || next.IsInfinite()):
		replyWithDecimals(w, old.Text(), []byte("0"))
		return nil, nil
	case isLow:
		next = s.least
	case isHigh:
		next = s.most
	}
	moved := next.Plus(old.Negated())
	if moved.IsInfinite() {
		return nil, resp.ServerError("ERR applied increment would be Infinity")
	}
	counter = next.Text()
	replyWithDecimals(w, counter, moved.Text())
	return counter, nil
}

// replyWithDecimals writes numbers that have more digits than [reply.Writer.Double] keeps.
func replyWithDecimals(w *reply.Writer, numbers ...[]byte) {
	w.Array(len(numbers))
	for _, text := range numbers {
		if w.Protocol == resp.RESP2 {
			w.Bulk(text)
		} else {
			w.Bytes = append(append(append(w.Bytes, byte(resp.KindDouble)), text...), "\r\n"...)
		}
	}
}
