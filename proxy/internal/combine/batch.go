package combine

import (
	"fmt"
	"strconv"
	"time"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/task"
)

const (
	maxBatchWrites = 4 << 10
	maxBatchBytes  = 256 << 10
	// whole is the part that a combined command is sent as. A write that goes alone has its index.
	whole = -1
)

// batch is the writes that become one command.
type batch struct {
	line *line
	// task is never started. It makes claims on the key wait for the batch.
	task             task.Task
	members          []member
	encoded          []byte // their commands
	unanswered       int
	openedAt, sentAt time.Duration
	watchers         []func()
	// follows means that a client has earlier writes in another batch, which must have succeeded first.
	follows bool
}

type member struct {
	// writer is nil once the write has gone alone, and to once it has been answered.
	writer *Writer
	to     link.Receiver
	from   *link.Sender
	spec   *command.Spec
	amount int64
	// Its command is encoded[start:end], and has its operands from operands on.
	start, operands, end int
}

func (b *batch) isFull() bool {
	return len(b.members) >= maxBatchWrites || len(b.encoded) >= maxBatchBytes
}

func (b *batch) add(r *Writer, cmd *call.Call, w write, to link.Receiver) {
	start, end := len(b.encoded), len(b.encoded)+len(cmd.Encoded)
	b.members = append(b.members, member{r, to, r.client.Sender(), cmd.Spec, w.amount, start, end - call.EncodedSize(cmd.Args[2:]), end})
	b.encoded = append(b.encoded, cmd.Encoded...)
	b.unanswered++
}

func (b *batch) send() {
	n, writes, sum := b.line, 0, int64(0)
	for _, m := range b.members {
		if m.writer != nil {
			writes, sum = writes+1, sum+m.amount
		}
	}
	if writes < 2 || b.isObserved() {
		b.sendAlone(nil)
		return
	}
	var encoded []byte
	switch name := n.operation.spec.Title(); {
	case n.operation.pushes():
		encoded = resp.AppendStrings(resp.AppendArrayHeader(make([]byte, 0, len(b.encoded)), 2+int(sum)), name, n.key)
		for _, m := range b.members {
			if m.writer != nil {
				encoded = append(encoded, b.encoded[m.operands:m.end]...)
			}
		}
	case n.operation.spec == hincrBy:
		encoded = resp.AppendCommand(nil, name, n.key, n.field, strconv.FormatInt(sum, 10))
	default:
		encoded = resp.AppendCommand(nil, name, n.key, strconv.FormatInt(sum, 10))
	}
	counts := &n.owner().Pool.Stats.HotKeys
	counts.Combined, counts.Combinations = counts.Combined+uint64(writes), counts.Combinations+1
	n.link().SendEncoded(&n.sender, b, whole, n.operation.spec, encoded)
}

// isObserved reports whether anybody subscribes to the key's notifications, of which each command makes one.
func (b *batch) isObserved() bool {
	n := b.line
	database := n.state.Database + n.owner().Pool.Config.Database
	return n.loop.hasSubscribers(fmt.Appendf(nil, "__keyspace@%d__:%s", database, n.key)) ||
		n.loop.hasSubscribers(fmt.Appendf(nil, "__keyevent@%d__:%s", database, n.operation.spec.Name))
}

// sendAlone sends one writer's commands as they came, or with nil everyone's.
func (b *batch) sendAlone(of *Writer) {
	to := b.line.link()
	for i := range b.members {
		if m := &b.members[i]; m.writer != nil && (of == nil || m.writer == of) {
			m.writer.pending--
			m.writer = nil
			to.SendEncoded(&b.line.sender, b, i, m.spec, b.encoded[m.start:m.end])
		}
	}
	if of != nil {
		of.unsent = 0
	}
}

// Senders makes a batch a [link.Joint].
func (b *batch) Senders(part int) (senders []*link.Sender) {
	if part != whole {
		return []*link.Sender{b.members[part].from}
	}
	for _, m := range b.members {
		if m.writer != nil {
			senders = append(senders, m.from)
		}
	}
	return senders
}

func (b *batch) Receive(part int, reply outcome.Reply) {
	// The next batch would have waited on the link, and failed with it, rather than for a second timeout.
	if reply.Failure.Unanswered() && !b.line.owner().FailsOver && b.line.open != b {
		defer b.line.failOpen(reply.Failure.Cause)
	}
	switch {
	case part != whole:
		b.answer(&b.members[part], reply)
	case reply.Failure != nil:
		b.answerWaiting(reply)
	case resp.Kind(reply.Raw[0]) == resp.KindInt:
		b.share(reply.Raw)
	default:
		b.sendAlone(nil)
	}
}

// share gives each write the value that it has left.
func (b *batch) share(result []byte) {
	value, _ := resp.ParseInt(result[1 : len(result)-len("\r\n")])
	for _, m := range b.members {
		if m.writer != nil {
			value -= m.amount
		}
	}
	reply := make([]byte, 0, len(":-9223372036854775808\r\n"))
	for i := range b.members {
		if m := &b.members[i]; m.writer != nil {
			value += m.amount
			b.answer(m, outcome.Of(resp.AppendInt(reply, value)))
		}
	}
}

// answerWaiting gives one reply to all that have not gone alone.
func (b *batch) answerWaiting(reply outcome.Reply) {
	for i := range b.members {
		if m := &b.members[i]; m.writer != nil {
			b.answer(m, reply)
		}
	}
}

func (b *batch) answer(m *member, reply outcome.Reply) {
	if m.writer != nil {
		m.writer.pending--
	}
	to := m.to
	m.writer, m.to = nil, nil
	if b.unanswered--; b.unanswered == 0 {
		b.line.finish(b)
	}
	to.Receive(0, reply)
}
