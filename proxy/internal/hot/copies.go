package hot

import (
	"slices"
	"time"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
)

const (
	// copyPatience is how long a copy's shard may be silent before originals are
	// read. A link whose reads have lately been slow gets up to maxCopyPatience.
	copyPatience     = 50 * time.Millisecond
	maxCopyPatience  = 500 * time.Millisecond
	maxFreeCopyReads = 4 << 10
	maxKeptReadBytes = 2 << 10
)

var exists = command.Named("exists")

// copyLink is a loop's link to a shard's database of copies.
type copyLink struct {
	*link.Link
	// slowRead is a fading maximum of how long its reads have taken.
	slowRead time.Duration
}

func (l *Loop) copyLinkTo(s *pool.Shard, protocol resp.Protocol) *copyLink {
	to := &l.links.Of(s).copies[protocol-resp.RESP2]
	if to.Link == nil {
		database := int(l.sides[s.Pool.Index].heat.copyDatabase.Load()) - s.Pool.Config.Database
		to.Link = s.NewLink(link.Options{State: link.State{Protocol: protocol, Database: database}})
	}
	return to
}

func (l *copyLink) silent() bool { return l.Silence() > copyPatience+l.slowRead }

func (l *copyLink) unusable() bool { return l.silent() || l.Congested() }

// pickCopy takes the less busy of the next two copies. Strict turns would let
// the queue of the slowest shard grow until it held nearly every waiting read.
func (l *Loop) pickCopy(view *keyView, of *generation, protocol resp.Protocol) (*keyCopy, *copyLink) {
	at, to := l.copyAfter(view.nextCopy, view, of, protocol)
	if to == nil {
		return nil, nil
	}
	view.nextCopy = at
	if otherAt, other := l.copyAfter(at, view, of, protocol); other != nil && other.Waiting()+1 < to.Waiting() {
		return of.copies[otherAt], other
	}
	return of.copies[at], to
}

// copyAfter passes over the copies that would keep a read waiting.
func (l *Loop) copyAfter(at int, view *keyView, of *generation, protocol resp.Protocol) (int, *copyLink) {
	for range of.copies {
		if at = (at + 1) % len(of.copies); of.copies[at].ready.Load() {
			if to := l.copyLinkTo(l.sides[view.pool].Shards[at], protocol); !to.unusable() {
				return at, to
			}
		}
	}
	return 0, nil
}

// copyRead is a read from a copy. It keeps the client's command, because only
// the original can answer if the copy is gone or its shard is silent.
type copyRead struct {
	reader *Reader
	next   *copyRead
	Relief
	spec    *command.Spec
	command []byte
	to      link.Receiver
	part    int
	sentAt  time.Duration

	state copyReadState
	// reply waits here until it is confirmed and all before it are.
	reply []byte
}

type copyReadState uint8

const (
	copyAsked copyReadState = iota
	// copyUnconfirmed means that the reply is one that a vanished copy would give too.
	copyUnconfirmed
	copyAnswered
	// copyRecalled means that the original has been asked instead.
	copyRecalled
)

func (r *Reader) readCopy(by Relief, cmd *call.Call, to link.Receiver, part int) {
	l, encoded := r.loop, cmd.Encoded
	read := l.freeCopyReads.Get()
	*read = copyRead{reader: r, Relief: by, spec: cmd.Spec, command: append(read.command[:0], encoded...), reply: read.reply[:0], to: to, part: part, sentAt: l.Elapsed(), state: copyAsked}
	if r.first == nil {
		r.first, r.viaCopies = read, 0
	} else {
		r.last.next = read
	}
	r.last = read
	r.viaCopies |= by.view.bit()
	if !r.listed {
		r.listed, l.copyReaders = true, append(l.copyReaders, r)
		if !l.copyTimer.Armed() {
			l.copyTimer.Reset(copyPatience / 2)
		}
	}

	afterKey := len(encoded) - call.EncodedSize(cmd.Args[2:])
	l.rewritten = append(l.rewritten[:0], encoded[:afterKey-call.EncodedSize(cmd.Args[1:2])]...)
	l.rewritten = append(resp.AppendBulkString(l.rewritten, by.copy.name), encoded[afterKey:]...)
	by.link.SendEncoded(nil, read, 0, cmd.Spec, l.rewritten)
	if r.pool.Stats.HotKeys.CopyReads++; cap(l.rewritten) > maxKeptReadBytes {
		l.rewritten = nil
	}
}

func (c *copyRead) Receive(_ int, reply outcome.Reply) {
	r, l, from := c.reader, c.reader.loop, c.link
	from.slowRead = min(max(l.Elapsed()-c.sentAt, from.slowRead-from.slowRead/32), maxCopyPatience-copyPatience)
	switch vanished := c.state == copyUnconfirmed && string(reply.Raw) == ":0\r\n"; {
	case c.state == copyRecalled:
		l.freeCopyRead(c)
	case vanished || reply.IsError():
		if (vanished || reply.Failure.Unanswered()) && c.copy.ready.Swap(false) && vanished {
			l.wantFill(c.view.Key)
		}
		r.recall()
		l.freeCopyRead(c)
	case c.state == copyUnconfirmed:
		c.state = copyAnswered
		r.release()
	case !c.generation.missing && !showsContent(reply.Raw):
		c.state, c.reply = copyUnconfirmed, append(c.reply, reply.Raw...)
		l.rewritten = resp.AppendCommand(l.rewritten[:0], "EXISTS", c.copy.name)
		from.SendEncoded(nil, c, 0, exists, l.rewritten)
	case c == r.first:
		r.finishFirst(reply.Raw)
		r.release()
	default:
		c.state, c.reply = copyAnswered, append(c.reply, reply.Raw...)
	}
}

// showsContent reports whether a reply has anything that no missing key gives.
func showsContent(reply []byte) bool {
	switch resp.Kind(reply[0]) {
	case resp.KindBulk, resp.KindInt:
		return reply[1] != '0' && reply[1] != '-'
	case resp.KindDouble:
		return true
	case resp.KindArray, resp.KindSet, resp.KindMap:
		for _, elements := resp.Header(reply); len(elements) > 0; _, elements = resp.Next(elements) {
			if elements[0] == byte(resp.KindBulk) && showsContent(elements) { // which spares framing a large one
				return true
			}
			if element, _ := resp.Next(elements); showsContent(element) {
				return true
			}
		}
	}
	return false
}

func (r *Reader) finishFirst(reply []byte) {
	c := r.first
	r.first = c.next
	c.to.Receive(c.part, outcome.Of(reply))
	r.loop.freeCopyRead(c)
}

func (r *Reader) release() {
	for r.first != nil && r.first.state == copyAnswered {
		r.finishFirst(r.first.reply)
	}
}

// recall sends all of the client's reads from copies to the originals, in
// order. Repeating only one could give it a newer value than those after it.
func (r *Reader) recall() {
	next := r.first
	for r.first = nil; next != nil; {
		c := next
		next = c.next
		r.pool.Stats.HotKeys.Fallbacks++
		r.readOriginal(c.view, call.Decode(c.spec, c.command), c.to, c.part)
		if c.state == copyAnswered {
			r.loop.freeCopyRead(c)
		} else {
			c.state = copyRecalled
		}
	}
}

// RecallCopyReads sends every read that waits for a copy to its original now, rather than perhaps later.
func (l *Loop) RecallCopyReads() {
	for _, r := range l.copyReaders {
		r.recall()
	}
}

// checkCopyReaders recalls the reads that wait for a silent shard. A client's
// oldest is enough to look at, since the others wait for it.
func (l *Loop) checkCopyReaders() {
	l.copyReaders = slices.DeleteFunc(l.copyReaders, func(r *Reader) bool {
		if r.first != nil && r.first.link.silent() {
			r.recall()
		}
		r.listed = r.first != nil
		return !r.listed
	})
	if len(l.copyReaders) > 0 {
		l.copyTimer.Reset(copyPatience / 2)
	}
}

func (l *Loop) freeCopyRead(c *copyRead) {
	if cap(c.command)+cap(c.reply) <= maxKeptReadBytes {
		*c = copyRead{command: c.command, reply: c.reply}
		l.freeCopyReads.Put(c, maxFreeCopyReads)
	}
}
