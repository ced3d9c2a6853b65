package proxy

import (
	"bytes"
	"fmt"
	"time"

	"keyway/internal/cluster"
	"keyway/internal/resp"
)

// multiTrust is how long after the shard has accepted MULTI an idle link expects it to again.
const multiTrust = 100 * time.Millisecond

// framing marks the requests that change what those behind them mean.
type framing uint8

const (
	unframed framing = iota
	opensTransaction
	endsTransaction
	switchesLane
)

// gates reports whether nothing may be written behind r before the shard has accepted it.
// Behind a refused MULTI a transaction's commands would run one by one. Waiting for every
// MULTI would leave one transaction per round trip, so a busy link relies on the last.
func (l *link) gates(r *request) bool {
	if r.framing != opensTransaction {
		return r.framing == switchesLane
	}
	return !l.learned.transacts || r == l.head && l.loop.Elapsed()-l.learned.transactedAt > multiTrust
}

// heedFraming looks at the reply to the link's oldest request, and reports whether the link goes on.
func (l *link) heedFraming(r *request, reply []byte) bool {
	refused := resp.IsError(reply)
	switch {
	case r.framing == opensTransaction && refused && r != l.gate:
		for r.framing != endsTransaction {
			r = r.nextOnLink
		}
		r.offset = -int64(r.size) // It counts as sent, since its commands need no EXEC now.
		l.startOver(fmt.Errorf("it has begun to refuse MULTI, with %.200q", bytes.TrimSpace(reply[1:])))
		return false
	case r.framing == opensTransaction:
		l.learned.transacts, l.learned.transactedAt = !refused, l.loop.Elapsed()
	case r.framing == endsTransaction && refused && !bytes.HasPrefix(reply, []byte("-EXECABORT")):
		if _, redirected := cluster.ParseRefusal(reply); !redirected { // The transaction may still be open.
			l.startOver(fmt.Errorf("it answered EXEC with %.200q", bytes.TrimSpace(reply[1:])))
			return false
		}
	}
	return true
}

// passGate takes the reply to the request that the link waits at, and writes on.
func (l *link) passGate(reply []byte) {
	gate, conn := *l.gate, l.conn
	l.answer(l.gate, reply)
	if gate.framing == opensTransaction && resp.IsError(reply) {
		for l.conn == conn && l.head.framing != endsTransaction {
			l.answer(l.head, replyQueued)
		}
		if l.conn == conn {
			l.answer(l.head, fmt.Appendf(nil, "-EXECABORT Transaction discarded because of: %s", reply[1:]))
		}
	}
	if l.conn == conn {
		l.writeFrom(gate.offset + int64(gate.size))
		l.conn.Flush()
	}
}
