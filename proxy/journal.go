package proxy

import (
	"fmt"
	"slices"

	"keyway/internal/resp"
)

// journal keeps requests that may have to be written later: all that come while
// there is no connection, and on a shard that fails over, all without a reply.
type journal struct {
	// kept ends with the bytes of the link's last request.
	kept []byte
	// stateless means that no request depends on one that has been answered.
	stateless bool
	// journaling is decided whenever the queue begins, so that it holds for all of it.
	journaling bool
}

// resumable reports whether the queue can go on over another connection.
func (j *journal) resumable() bool { return j.journaling && j.stateless }

// unanswered returns the bytes of the requests in the queue, if they are kept.
func (l *link) unanswered() []byte {
	if l.head == nil || l.conn != nil && !l.journaling {
		return nil
	}
	return l.kept[len(l.kept)-int(l.offset-l.head.offset):]
}

// withheldBytes are those behind the gate.
func (l *link) withheldBytes() int {
	if l.gate == nil {
		return 0
	}
	return int(l.offset-l.gate.offset) - l.gate.size
}

// trimJournal moves no more bytes than it frees, so it takes linear time in all.
func (l *link) trimJournal() {
	switch needed := l.kept[len(l.kept)-max(len(l.unanswered()), l.withheldBytes()):]; {
	case len(needed) == 0 && (cap(l.kept) > maxKeptJournalBytes || !l.journaling):
		l.kept = nil
	case len(needed) <= len(l.kept)/2:
		l.kept = append(l.kept[:0], needed...)
	}
}

// writeBacklog begins a connection's stream with the queue.
func (l *link) writeBacklog() { l.writeFrom(0) }

// writeFrom goes on with the stream, at offset, with a queue of which nothing has been written.
func (l *link) writeFrom(offset int64) {
	l.offset, l.gate = offset, nil
	for r := l.head; r != nil; r = r.nextOnLink {
		r.offset, l.offset = l.offset, l.offset+int64(r.size)
		if l.gate == nil && l.gates(r) {
			l.gate = r
		}
	}
	l.conn.Write(l.kept[len(l.kept)-int(l.offset-offset) : len(l.kept)-l.withheldBytes()])
	l.trimJournal()
}

// awaitsPrimary reports whether the queue waits for whichever server is primary next.
func (l *link) awaitsPrimary() bool {
	return l.conn == nil && l.head != nil && l.shard.failsOver && l.replica == nil
}

func (l *link) overdue(r *request) bool {
	timeout := l.shard.pool.config.Timeout
	return timeout > 0 && l.loop.Elapsed()-r.started >= timeout
}

// expireBacklog fails only the requests whose own time is up, and lets the attempt to
// connect go on. Those of a transaction began in one instant, so they go together.
func (l *link) expireBacklog() {
	if l.overdue(l.head) {
		l.countAgainstBreaker()
	}
	for l.head != nil && l.overdue(l.head) {
		cause := fmt.Errorf("it has had no primary for %v", l.timeout())
		if l.resumed {
			cause = fmt.Errorf("%w: %w", cause, l.lastFailure)
		}
		r := l.head
		l.head, l.waiting = r.nextOnLink, l.waiting-1
		l.shard.failed(cause)
		l.refuse(r, cause, false)
	}
	if l.head != nil {
		l.timer.Reset(l.head.started + l.timeout() - l.loop.Elapsed())
	}
	l.trimJournal()
	l.releaseStalled()
}

// lostRequest is one whose connection has ended.
type lostRequest struct {
	*request
	encoded []byte // if it was kept
	wasSent bool
	resumes bool
}

// takeUnanswered empties the queue. sent is how much of the stream the kernel has taken.
func (l *link) takeUnanswered(sent int64) []lostRequest {
	lost, kept := make([]lostRequest, 0, l.waiting), l.unanswered()
	for r := l.head; r != nil; r = r.nextOnLink {
		size := min(r.size, len(kept))
		lost = append(lost, lostRequest{request: r, encoded: kept[:size], wasSent: sent >= r.offset+int64(r.size)})
		kept = kept[size:]
	}
	l.head, l.tail, l.waiting, l.offset, l.kept = nil, nil, 0, 0, nil
	return lost
}

// resume queues again what may be, and returns the rest. That is a request or a whole
// transaction whose end was not sent, and a read, unless it could now see its client's later write.
func (l *link) resume(lost []lostRequest) (failed []lostRequest) {
	wroteLater := map[*client]bool{}
	transactionEnd := -1
	for i, r := range slices.Backward(lost) {
		sender := r.sender()
		switch {
		case string(r.encoded) == encodedExec:
			transactionEnd = i
		case string(r.encoded) == encodedMulti:
			for resumes := !lost[transactionEnd].wasSent && !l.overdue(r.request); transactionEnd >= i; transactionEnd-- {
				lost[transactionEnd].resumes = resumes
			}
			transactionEnd = -1
		case transactionEnd < 0:
			lost[i].resumes = !l.overdue(r.request) && (!r.wasSent || !r.writes && sender != nil && !wroteLater[sender])
		}
		if r.wasSent && r.writes {
			wroteLater[sender] = true
		}
	}

	to := l
	if l.replica != nil {
		to = l.shard.sharedLink(l.lane)
	}
	for i, r := range lost {
		if r.isMarker { // It goes wherever its script does.
			r.resumes = i > 0 && lost[i-1].resumes
		}
		if r.resumes {
			to.requeue(r)
		} else {
			failed = append(failed, r)
		}
	}
	return failed
}

func (l *link) requeue(r lostRequest) {
	begins := l.head == nil
	if r.spec != nil && r.spec.Group == "scripting" { // A replica does not inherit scripts.
		args, _, _ := new(resp.RequestParser).Parse(r.encoded, nil)
		last := l.tail
		if r.client.prepareScript(l, call{spec: r.spec, args: args}); l.tail != last {
			l.tail.started = r.started
		}
	}
	l.send(r.request, r.encoded)
	l.resumed = l.conn == nil
	l.shard.stats.Resumed++
	if begins && l.timeout() > 0 {
		l.heardAt = l.loop.Elapsed()
		l.timer.Reset(0)
	}
}

// sender returns the client whose command a request is part of, or nil for the proxy's own.
func (r *request) sender() *client {
	if r.receiver == nil {
		return r.client
	}
	return clientOf(r.receiver)
}

func clientOf(to receiver) *client {
	switch to := to.(type) {
	case *answerTo:
		return to.client
	case *fanOut:
		return to.request.client
	case *leasedRead:
		return to.request.client
	case *cacheFill:
		return clientOf(to.to)
	case *execution:
		return to.client
	case *task:
		return to.client
	case *errand:
		return to.client
	case *publication:
		return to.client
	case *frequencyQuery:
		return to.request.client
	}
	return nil
}
