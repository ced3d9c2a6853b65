package combine

import (
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
)

const (
	// maxAmount keeps the sum of a batch far from overflow.
	maxAmount = 1 << 48
	// maxWriteBytes leaves alone the pushes whose cost is in their bytes.
	maxWriteBytes = 4 << 10
)

var (
	incr, decr     = command.Named("incr"), command.Named("decr")
	incrBy, decrBy = command.Named("incrby"), command.Named("decrby")
	hincrBy        = command.Named("hincrby")
	lpush, rpush   = command.Named("lpush"), command.Named("rpush")
)

// operation is what a combined command does. Its name is also that of its keyspace event.
type operation struct {
	spec     *command.Spec
	subtract bool
}

func (o operation) pushes() bool { return o.spec == lpush || o.spec == rpush }

// write is a command that can be combined. Its reply is that of the write before it, plus its amount.
type write struct {
	operation
	key, field []byte
	amount     int64
}

// Suits reports whether a command can be combined with its like.
func Suits(cmd *call.Call) bool {
	_, ok := parse(cmd)
	return ok
}

func parse(cmd *call.Call) (w write, ok bool) {
	spec, args := cmd.Spec, cmd.Args
	if !spec.Accepts(len(args)) || len(cmd.Encoded) > maxWriteBytes {
		return w, false
	}
	switch w.spec = incrBy; spec {
	case incr, decr:
		w.amount, ok = 1, true
	case incrBy, decrBy:
		w.amount, ok = resp.ParseInt(args[2])
	case hincrBy:
		w.spec, w.field = spec, args[2]
		w.amount, ok = resp.ParseInt(args[3])
	case lpush, rpush:
		w.spec, w.amount, ok = spec, int64(len(args)-2), true
	}
	if !ok || w.amount > maxAmount || w.amount < -maxAmount {
		return w, false
	}
	if spec == decr || spec == decrBy {
		w.amount = -w.amount
	}
	w.key, w.subtract = args[1], w.amount < 0
	return w, true
}
