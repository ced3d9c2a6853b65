package proxy

import (
	"slices"
	"time"

	"keyway/internal/resp"
)

const (
	// copyPatience is how long a copy's shard may be silent before originals are
	// read. A link whose reads have lately been slow gets up to maxCopyPatience.
	copyPatience     = 50 * time.Millisecond
	maxCopyPatience  = 500 * time.Millisecond
	maxFreeCopyReads = 4 << 10
)

// copyRead is a read from a copy. It keeps the client's command, because only
// the original can answer if the copy is gone or its shard is silent.
type copyRead struct {
	client *client
	next   *copyRead
	relief
	command []byte
	to      receiver
	part    int
	sentAt  time.Duration

	state copyReadState
	// reply waits here until it is confirmed and all before it are.
	reply []byte
}

type copyReadState uint8

const (
	copyAsked copyReadState = iota
	// copyDoubted means that the reply is one that a vanished copy would give too.
	copyDoubted
	copyAnswered
	// copyRecalled means that the original has been asked instead.
	copyRecalled
)

// copyLink returns the loop's link to the shard's database of copies.
func (s *shard) copyLink(protocol resp.Protocol) *link {
	l := &s.copyLinks[protocol-resp.RESP2]
	if *l == nil {
		*l = newLink(s, lane{protocol, int(s.pool.heat.copyDatabase.Load()) - s.pool.config.Database})
	}
	return *l
}

func (l *link) silent() bool {
	return l.head != nil && l.loop.Elapsed()-max(l.head.started, l.heardAt) > copyPatience+l.slowRead
}

// pickCopy takes the less busy of the next two copies. Strict turns would let
// the queue of the slowest shard grow until it held nearly every waiting read.
func (w *worker) pickCopy(view *hotView, of *generation, protocol resp.Protocol) (*hotCopy, *link) {
	at, l := w.copyAfter(view.nextCopy, view, of, protocol)
	if l == nil {
		return nil, nil
	}
	view.nextCopy = at
	if otherAt, other := w.copyAfter(at, view, of, protocol); other != nil && other.waiting+1 < l.waiting {
		return of.copies[otherAt], other
	}
	return of.copies[at], l
}

// copyAfter passes over the copies that would keep a read waiting.
func (w *worker) copyAfter(at int, view *hotView, of *generation, protocol resp.Protocol) (int, *link) {
	for range of.copies {
		if at = (at + 1) % len(of.copies); of.copies[at].ready.Load() {
			if l := w.pools[view.pool].shards[at].copyLink(protocol); !l.silent() && !l.congested() {
				return at, l
			}
		}
	}
	return 0, nil
}

func (c *client) readCopy(by relief, args [][]byte, encoded []byte, to receiver, part int) {
	w, paths := c.pool.worker, &c.hot
	r := reuse(&w.freeCopyReads)
	*r = copyRead{client: c, relief: by, command: append(r.command[:0], encoded...), reply: r.reply[:0], to: to, part: part, sentAt: c.now(), state: copyAsked}
	if paths.first == nil {
		paths.first, paths.viaCopies = r, 0
	} else {
		paths.last.next = r
	}
	paths.last = r
	paths.viaCopies |= by.view.bit()
	if !paths.listed {
		paths.listed, w.copyReaders = true, append(w.copyReaders, c)
		if !w.copyTimer.Armed() {
			w.copyTimer.Reset(copyPatience / 2)
		}
	}

	afterKey := len(encoded) - encodedSize(args[2:])
	w.rewritten = append(w.rewritten[:0], encoded[:afterKey-encodedSize(args[1:2])]...)
	w.rewritten = append(resp.AppendBulkString(w.rewritten, by.copy.name), encoded[afterKey:]...)
	by.link.ask(r, 0, false, w.rewritten)
	c.pool.stats.HotKeys.CopyReads++
}

func (r *copyRead) receive(_ int, reply []byte) {
	c := r.client
	w, l := c.pool.worker, r.link
	l.slowRead = min(max(c.now()-r.sentAt, l.slowRead-l.slowRead/32), maxCopyPatience-copyPatience)
	switch vanished := r.state == copyDoubted && string(reply) == ":0\r\n"; {
	case r.state == copyRecalled:
		w.freeCopyRead(r)
	case vanished || resp.IsError(reply):
		if (vanished || isShardFailure(reply)) && r.copy.ready.Swap(false) && vanished {
			w.wantFill(r.view.hotKey)
		}
		c.recallCopyReads()
		w.freeCopyRead(r)
	case r.state == copyDoubted:
		r.state = copyAnswered
		c.releaseCopyReads()
	case !r.generation.missing && !showsContent(reply):
		r.state, r.reply = copyDoubted, append(r.reply, reply...)
		w.rewritten = resp.AppendCommand(w.rewritten[:0], "EXISTS", r.copy.name)
		r.link.ask(r, 0, false, w.rewritten)
	case r == c.hot.first:
		c.finishCopyRead(reply)
		c.releaseCopyReads()
	default:
		r.state, r.reply = copyAnswered, append(r.reply, reply...)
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

func (c *client) finishCopyRead(reply []byte) {
	r := c.hot.first
	c.hot.first = r.next
	r.to.receive(r.part, reply)
	c.pool.worker.freeCopyRead(r)
}

func (c *client) releaseCopyReads() {
	for c.hot.first != nil && c.hot.first.state == copyAnswered {
		c.finishCopyRead(c.hot.first.reply)
	}
}

// recallCopyReads sends all of the client's reads from copies to the originals,
// in order. Repeating only one could give it a newer value than those after it.
func (c *client) recallCopyReads() {
	next := c.hot.first
	c.hot.first = nil
	for next != nil {
		r := next
		next = r.next
		c.hot.viaOriginal |= r.view.bit()
		c.pool.stats.HotKeys.Fallbacks++
		c.linkTo(c.pool.owner([]byte(r.view.Name))).ask(r.to, r.part, false, r.command)
		if r.state == copyAnswered {
			c.pool.worker.freeCopyRead(r)
		} else {
			r.state = copyRecalled
		}
	}
}

// checkCopyReaders recalls the reads that wait for a silent shard. A client's
// oldest is enough to look at, since the others wait for it.
func (w *worker) checkCopyReaders() {
	w.copyReaders = slices.DeleteFunc(w.copyReaders, func(c *client) bool {
		if c.hot.first != nil && c.hot.first.link.silent() {
			c.recallCopyReads()
		}
		c.hot.listed = c.hot.first != nil
		return !c.hot.listed
	})
	if len(w.copyReaders) > 0 {
		w.copyTimer.Reset(copyPatience / 2)
	}
}

func (w *worker) freeCopyRead(r *copyRead) {
	if len(w.freeCopyReads) < maxFreeCopyReads && cap(r.command)+cap(r.reply) <= maxKeptReplyBytes {
		*r = copyRead{command: r.command, reply: r.reply}
		w.freeCopyReads = append(w.freeCopyReads, r)
	}
}
