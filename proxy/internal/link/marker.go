package link

import (
	"bytes"
	"time"

	"keyway/internal/base/budget"
	"keyway/internal/eventloop"
	"keyway/internal/redis/resp"
)

// An error where the marker should be is either the shard's refusal of PING, or a line of the script's
// error. It counts as a refusal if markerGrace passes without the marker or markerGraceBytes more.
const (
	markerGrace      = 250 * time.Millisecond
	markerGraceBytes = 16 << 10
)

const errGarbled = "ERR the transaction has run, but a line break in a script's error has garbled its results"

// markerSearch finds the end of a reply that may hold a script's error. What follows a line break there
// need not be RESP at all, so the reply is all that comes before the marker, and is never framed on trust.
type markerSearch struct {
	searched int // no marker starts before here

	// framer looks for the first value, which is the whole reply unless there is a line break.
	framer    resp.ReplyFramer
	framed    bool
	firstSize int // 0 if there is no such value

	grace   *eventloop.Timer
	graceAt int // bytes of the reply
	// abandoned leaves the reply to the connection's framer, and skipping drops it as too large.
	abandoned, skipping bool
}

// endsAtMarker reports whether the reply that starts with a byte must be searched. A link with
// a listener has messages between its replies, and is no other client's.
func (l *Link) endsAtMarker(first byte) bool {
	if l.head == nil || l.head.frame == nil {
		return false
	}
	f := l.head.frame
	return f.marker != nil && f.steps[0] == stepResult && l.Listener == nil && !f.search.abandoned &&
		(f.transaction != nil || resp.Kind(first) == resp.KindError || f.search.skipping)
}

// takeUpToMarker answers the oldest unit, if the input has its marker.
func (c *connection) takeUpToMarker(input []byte) (consumed int, found bool) {
	l, f := c.link, c.link.head.frame
	s, marker := &f.search, resp.AppendBulk(nil, f.marker)
	at := bytes.Index(input[s.searched:], marker)
	if at < 0 {
		s.searched = max(len(input)-len(marker), 0)
		return c.awaitMarker(f, input), false
	}
	end := s.searched + at
	if s.grace != nil {
		s.grace.Stop()
	}
	f.result = nil
	if l.onReply(f.repair(input[:end])); c.current() {
		l.onReply(marker)
	}
	return end + len(marker), true
}

func (c *connection) awaitMarker(f *frame, input []byte) (consumed int) {
	s := &f.search
	if payer := c.link.head.From.Memory; payer != nil && !s.skipping && 2*len(input) >= budget.StepBytes {
		if c.large.payer = payer; !payer.Evicted() {
			payer.Resize(&c.large.bytes, 2*len(input)) // The buffer doubles.
		}
		s.skipping = payer.Evicted()
	}
	if s.skipping {
		consumed, s.searched = s.searched, 0
		return consumed
	}
	if !s.framed {
		size, err := s.framer.Frame(input)
		if s.firstSize, s.framed = size, size > 0 || err != nil; size > 0 && f.check(input[:size]) == nil {
			f.result = bytes.Clone(input[:size]) // in case the connection ends first
		}
	}
	if s.firstSize == 0 || s.firstSize == len(input) || resp.Kind(input[s.firstSize]) != resp.KindError {
		return 0
	}
	if s.grace == nil {
		s.grace = c.link.loop.NewTimer(func() {
			if s.abandoned = !s.skipping; c.current() {
				c.conn.Resume()
			}
		})
	} else if len(input) < s.graceAt+markerGraceBytes {
		return 0
	}
	s.graceAt = len(input)
	s.grace.Reset(markerGrace)
	return 0
}

// repair makes one value of all that came before the marker.
func (f *frame) repair(reply []byte) []byte {
	var framer resp.ReplyFramer
	switch size, _ := framer.Frame(reply); {
	case f.search.skipping && f.transaction != nil:
		return skippedResults
	case f.search.skipping:
		return skippedReply
	case size == len(reply) && size > 0:
		return reply
	case !bytes.HasPrefix(reply, []byte{byte(resp.KindArray)}):
		return resp.AppendError(nil, string(bytes.TrimSuffix(bytes.TrimPrefix(reply, []byte{byte(resp.KindError)}), []byte("\r\n"))))
	}
	count, results := resp.Header(reply)
	repaired, certain := resp.AppendArrayHeader(nil, count), true
	for i := range count {
		size := 0
		if certain {
			size, _ = new(resp.ReplyFramer).Frame(results)
		}
		switch {
		case f.restores && i == count-1: // The link's own SELECT has the last line.
			repaired = append(repaired, reply[bytes.LastIndexByte(reply[:len(reply)-1], '\n')+1:]...)
		case size > 0: // Up to the first error, no line break can have come.
			repaired, certain, results = append(repaired, results[:size]...), !resp.IsError(results), results[size:]
		default:
			repaired, certain = resp.AppendError(repaired, errGarbled), false
		}
	}
	return repaired
}
