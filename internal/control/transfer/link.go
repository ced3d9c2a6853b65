package transfer

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"keyway/internal/redis/resp"
)

const (
	// maxBatchBytes keeps a target from its other clients for about a millisecond.
	maxBatchBytes = 128 << 10
	// maxKeptBatchBytes bounds the buffer that a large value leaves behind.
	maxKeptBatchBytes = 4 * maxBatchBytes
	replyReadBytes    = 16 << 10
)

// sent describes a command in a batch.
type sent struct {
	// start is the position of the command's first byte.
	start    int
	database int
	// replayed marks a command from the stream. If it fails its keys are copied
	// again; the failure of any other, unless optional, ends the transfer.
	replayed bool
	// optional marks a command whose failure does no harm.
	optional bool
	// shared marks a command in which one key's value can flow into another.
	shared bool
	// deadline is when the target may drop something that the command relies on.
	deadline moment
	failed   bool
}

type batch struct {
	requests []byte
	commands []sent
	// timed batches end with TIME.
	timed bool
}

func (b *batch) args(index int) [][]byte {
	args, _, _ := new(resp.RequestParser).Parse(b.requests[b.commands[index].start:], nil)
	return args
}

func (b *batch) reset() {
	if cap(b.requests) > maxKeptBatchBytes {
		b.requests = nil
	}
	*b = batch{requests: b.requests[:0], commands: b.commands[:0]}
}

// link writes to one target. One batch fills while another is in flight.
type link struct {
	transfer *Transfer
	target   *target
	session  resp.Session
	// review is told of each replayed command that went wrong, or that shares
	// values between keys, in the order sent.
	review func(database int, args [][]byte, wrong bool)

	filling, flying batch
	replies         []byte
	database        int
	// highestDatabase is known to exist.
	highestDatabase int
}

// use selects a database. If SELECT failed unseen, what follows would land in
// the wrong one, so the first of each waits for its reply.
func (l *link) use(database int) error {
	if database == l.database {
		return nil
	}
	l.database = database
	l.begin(sent{}, 2).text("SELECT").number(int64(database))
	if database <= l.highestDatabase {
		return nil
	}
	l.highestDatabase = database
	return l.settle()
}

// begin starts a command. Its arguments must follow before anything else.
func (l *link) begin(command sent, arguments int) *batch {
	b := &l.filling
	command.start, command.database = len(b.requests), l.database
	b.commands = append(b.commands, command)
	b.timed = b.timed || command.deadline != never
	b.requests = resp.AppendArrayHeader(b.requests, arguments)
	return b
}

// command adds a whole command.
func (l *link) command(command sent, args ...string) {
	b := l.begin(command, len(args))
	for _, arg := range args {
		b.text(arg)
	}
}

// ask returns the replies to commands, which follow all that was sent and may select databases.
func (l *link) ask(commands ...[]string) ([]resp.Value, error) {
	if err := l.settle(); err != nil {
		return nil, err
	}
	replies, err := l.session.Pipeline(append(commands, []string{"SELECT", strconv.Itoa(l.database)})...)
	if err != nil {
		return nil, l.target.lost(err)
	}
	return replies, nil
}

func (l *link) settle() error {
	if err := l.flush(); err != nil {
		return err
	}
	return l.await()
}

func (b *batch) bytes(args ...[]byte) *batch {
	for _, arg := range args {
		b.requests = resp.AppendBulk(b.requests, arg)
	}
	return b
}

func (b *batch) text(arg string) *batch {
	b.requests = resp.AppendBulkString(b.requests, arg)
	return b
}

func (b *batch) number(arg int64) *batch {
	var digits [20]byte
	return b.bytes(strconv.AppendInt(digits[:0], arg, 10))
}

func (l *link) flushIfFull() error {
	if len(l.filling.requests) < l.transfer.batchBytes {
		return nil
	}
	return l.flush()
}

// flush sends the batch that was filling, once the one before it is answered.
func (l *link) flush() error {
	if len(l.filling.commands) == 0 {
		return nil
	}
	if err := l.await(); err != nil {
		return err
	}
	if l.filling.timed {
		l.begin(sent{}, 1).text("TIME")
	}
	if err := l.transfer.admit(len(l.filling.requests)); err != nil {
		return err
	}
	l.filling, l.flying = l.flying, l.filling
	if err := l.session.SetWriteDeadline(time.Now().Add(replyTimeout)); err != nil {
		return l.target.lost(err)
	}
	if _, err := l.session.Write(l.flying.requests); err != nil {
		return l.target.lost(err)
	}
	return nil
}

// await reads the replies to the batch in flight.
func (l *link) await() error {
	b := &l.flying
	if len(b.commands) == 0 {
		return nil
	}
	if err := l.session.SetReadDeadline(time.Now().Add(replyTimeout)); err != nil {
		return l.target.lost(err)
	}
	defer b.reset()
	var reply []byte
	for i := range b.commands {
		var err error
		if reply, err = l.receive(); err != nil {
			return l.target.lost(err)
		}
		command := &b.commands[i]
		if command.failed = resp.IsError(reply) && !command.optional; command.failed && !command.replayed {
			return l.refusal(b.args(i), reply)
		}
	}
	// Every command ran no later than the TIME behind it, by the clock that expires keys.
	var now moment
	if b.timed {
		now = parseTime(reply)
	}
	for i, command := range b.commands {
		if wrong := command.failed || command.deadline.passedAt(now); wrong || command.shared {
			l.review(command.database, b.args(i), wrong)
		}
	}
	return nil
}

func (l *link) receive() ([]byte, error) {
	var framer resp.ReplyFramer
	for {
		if size, err := framer.Frame(l.replies); size > 0 || err != nil {
			reply := l.replies[:size]
			l.replies = l.replies[size:]
			return reply, err
		}
		if len(l.replies) == cap(l.replies) {
			l.replies = slices.Grow(l.replies, max(replyReadBytes, len(l.replies)))
		}
		size, err := l.session.Read(l.replies[len(l.replies):cap(l.replies)])
		if l.replies = l.replies[:len(l.replies)+size]; size == 0 && err != nil {
			return nil, err
		}
	}
}

func (l *link) refusal(args [][]byte, reply []byte) error {
	value, _ := resp.Decode(reply)
	err := fmt.Errorf("refused %.80q: %w", args[:min(len(args), 2)], value.Err())
	switch resp.ErrorCode(err) {
	case "BUSY", "LOADING", "READONLY":
		return l.target.lost(err)
	case "OOM":
		return fmt.Errorf("target %v lacks the memory: %w", l.target.Server, err)
	default:
		return fmt.Errorf("target %v cannot hold the data: %w", l.target.Server, err)
	}
}

// close waits for the batch in flight, which could otherwise land after a sweep.
func (l *link) close() {
	_ = l.await() // the transfer is over, and its outcome known
	l.session.Close()
}
