package commit

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/ledger"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
)

const (
	// maxLogBytes bounds the replies that a run may have had when it writes.
	maxLogBytes = 64 << 20
	// fieldsPerDeletion keeps one HDEL to a few milliseconds.
	fieldsPerDeletion = 4096
)

var (
	errLogTooLarge = resp.ServerError(fmt.Sprintf("ERR a script whose keys are on several shards cannot write once its calls have returned %d MB", maxLogBytes>>20))
	errLogLost     = errors.New("a part of the script's log has been lost")
	errGivenUp     = errors.New("the script cannot go on")
	errDiverged    = errors.New("the script does not do again what its log says")
)

// runLog is a run's entries: those that are stored, the next one, and in a recovery those that are still to be replayed.
type runLog struct {
	proxy, name string
	// stored has the indexes of each shard's entries, count their number, and firstShard is that of the first.
	stored     map[*pool.Shard][]int
	count      int
	firstShard *pool.Shard
	sizeBytes  int

	// reads, claimed and stops go into the next entry. A run that cannot write leaves the log unused.
	reads    [][]byte
	claimed  []uint64
	stops    []ledger.Stop
	isUnused bool

	pending  []ledger.Entry
	diverged bool
}

func newLog(proxy string) runLog {
	return runLog{proxy: proxy, name: rand.Text(), stored: map[*pool.Shard][]int{}}
}

func (l *runLog) field(index int) string { return ledger.Entry{Run: l.name, Index: index}.Field() }

func (l *runLog) isReplaying() bool { return len(l.pending) > 0 }

// Replay implements [task.Tape].
func (l *runLog) Replay() (outcome.Reply, bool) {
	if !l.isReplaying() {
		return outcome.Reply{}, false
	}
	next := &l.pending[0]
	if l.diverged = l.diverged || len(next.Reads) == 0; l.diverged {
		return outcome.Error(errDiverged), true
	}
	read := next.Reads[0]
	next.Reads = next.Reads[1:]
	return outcome.Of(read), true
}

// Record implements [task.Tape].
func (l *runLog) Record(reply outcome.Reply) {
	if l.isUnused || l.isReplaying() {
		return
	}
	if l.sizeBytes += len(reply.Raw); l.sizeBytes <= maxLogBytes {
		l.reads = append(l.reads, reply.Raw)
	}
}

func (l *runLog) recordStop(stop ledger.Stop) {
	if !l.isReplaying() {
		l.stops = append(l.stops, stop)
	}
}

// stopsAt reports whether the script that is being replayed has come as far as it did the first time.
func (l *runLog) stopsAt(place ledger.Stop) bool {
	return l.isReplaying() && slices.Contains(l.pending[0].Stops, place)
}

// logMark is a place to rewind to.
type logMark struct{ reads, sizeBytes int }

func (l *runLog) mark() logMark { return logMark{len(l.reads), l.sizeBytes} }

func (l *runLog) rewind(to logMark) { l.reads, l.sizeBytes = l.reads[:to.reads], to.sizeBytes }

// replayWrite returns the result of a write that the log has already.
func (l *runLog) replayWrite(cmd *call.Call) (result []byte, replayed bool) {
	if !l.isReplaying() {
		return nil, false
	}
	next := l.pending[0]
	if l.diverged = l.diverged || len(next.Reads) > 0 || next.Check != xxhash.Sum64(cmd.Encoded); l.diverged {
		return nil, true
	}
	l.pending = l.pending[1:]
	return next.Result, true
}

// next returns the entry for a write.
func (l *runLog) next(cmd *call.Call, header func() []byte) (ledger.Entry, error) {
	entry := ledger.Entry{Proxy: l.proxy, Run: l.name, Index: l.count + 1, Check: xxhash.Sum64(cmd.Encoded), Claimed: l.claimed, Stops: l.stops, Reads: l.reads}
	if l.sizeBytes > maxLogBytes {
		return entry, errLogTooLarge
	}
	if entry.Index == 1 {
		entry.Reads = slices.Concat([][]byte{header()}, l.reads)
	}
	return entry, nil
}

// commit follows the storing of an entry.
func (l *runLog) commit(s *pool.Shard, entry ledger.Entry, storedBytes int) {
	if entry.Index == 1 {
		l.firstShard = s
	} else {
		l.sizeBytes += storedBytes - sizeOf(l.reads)
	}
	l.stored[s], l.count, l.reads, l.claimed, l.stops = append(l.stored[s], entry.Index), entry.Index, nil, nil, nil
}

func (r *run) noteDivergence() error {
	if r.log.diverged {
		r.failure = errDiverged
	}
	return r.failure
}

// encodeHeader is for the first write, which goes to a shard.
func (r *run) encodeHeader(first *pool.Shard) []byte {
	h, indexes := r.header, map[string]int{}
	for _, s := range r.x.steps {
		index := -1
		if code := s.cmd.Script; code != nil {
			if _, has := indexes[code.Source]; !has {
				indexes[code.Source], h.Sources = len(h.Sources), append(h.Sources, code.Source)
				if h.Slots = append(h.Slots, r.storeSource(code.Source, first)); h.Slots[len(h.Slots)-1] != "" {
					h.Sources[len(h.Sources)-1] = ""
				}
			}
			index, h.Widens = indexes[code.Source], h.Widens || code.Widens
		}
		h.Commands, h.Scripts = append(h.Commands, s.cmd.Encoded...), append(h.Scripts, index)
	}
	return h.Encode()
}

// forwardToHash sends a command on the hash of records as a write, so that what it shows is as safe as one.
func (r *run) forwardToHash(s *pool.Shard, name string, fields ...string) {
	saved := r.state
	r.state = link.Default
	r.task.Forward(r.SharedLinkTo(s), asWrite(resp.AppendCommand(nil, append([]string{name, ledger.Key}, fields...)...)))
	r.state = saved
}

func (r *run) askHash(s *pool.Shard, name string, fields ...string) outcome.Reply {
	r.forwardToHash(s, name, fields...)
	return r.task.CollectRaw()[0]
}

// takeFields returns some of a shard's entries for deletion, the earliest first.
func (l *runLog) takeFields(s *pool.Shard) (fields []string) {
	indexes := l.stored[s]
	for _, index := range indexes[:min(len(indexes), fieldsPerDeletion)] {
		fields = append(fields, l.field(index))
	}
	l.stored[s] = indexes[len(fields):]
	return fields
}

// deleteFirst ends the run for whoever recovers. The client is answered only afterwards, since a replay could
// still take another turn after the last write. No other entry goes before, or a replay would repeat its write.
func (r *run) deleteFirst() {
	if r.log.isReplaying() {
		r.failure = errDiverged
	} else if s := r.log.firstShard; s != nil {
		fields := r.log.takeFields(s)
		r.persist(s, func() error { return errorOf(r.askHash(s, "HDEL", fields...)) })
	}
}

// giveUp ends a run whose failure [isFinal]. It keeps what it has written, like a script that fails on Redis.
func (r *run) giveUp() {
	r.pool.Logger.Error("a script cannot be completed, and keeps what it has written", "proxy", r.log.proxy, "error", r.failure)
	r.failure, r.log.pending, r.x.done = nil, nil, 1
	r.deleteFirst()
}

// deleteRest follows deleteFirst. The entries are in a key, so they go while the claim holds.
func (r *run) deleteRest() {
	if r.halted() != nil || r.failure != nil && r.log.firstShard != nil {
		return
	}
	var sent []storedFields
	for s := range r.log.stored {
		for fields := r.log.takeFields(s); len(fields) > 0; fields = r.log.takeFields(s) {
			r.forwardToHash(s, "HDEL", fields...)
			sent = append(sent, storedFields{s, fields})
		}
	}
	for i, reply := range r.task.CollectRaw() {
		for _, field := range sent[i].fields {
			if reply.IsError() {
				r.leave(storedRecord{sent[i].shard, field, true})
			}
		}
	}
}

type storedFields struct {
	shard  *pool.Shard
	fields []string
}

// isFinal reports whether a run's failure is one that no later attempt could mend.
func isFinal(failure error) bool {
	return errors.Is(failure, errLogLost) || errors.Is(failure, errDiverged) || errors.Is(failure, errGivenUp)
}
