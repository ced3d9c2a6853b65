package commit

import (
	"cmp"
	"crypto/sha1"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/redis/script"
	"keyway/internal/shard/tuning"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/ledger"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
)

// expiryMargin is how much life a key must have left when a script first uses it. Otherwise the
// script waits until it has expired: on Redis, no key expires between two calls of a script.
const expiryMargin = 25 * time.Millisecond

var (
	//go:embed step.lua
	stepScript string
	stepDigest = fmt.Sprintf("%x", sha1.Sum([]byte(stepScript)))
)

// request is a part of one command of a run.
type request struct {
	*part
	cmd *call.Call
	// fresh are the keys that the run has not used before.
	fresh  [][]byte
	writes bool
}

// sendPart gives the part its results. A write of the transaction's own may be applied and have lost them.
func (r *run) sendPart(q request) error {
	if q.writes {
		return r.write(q)
	}
	if !r.persist(q.shard, func() error { return r.whenLasting(func() (time.Duration, error) { return r.read(q) }) }) {
		return r.failure
	}
	return nil
}

// whenLasting repeats an attempt for as long as that finds a key about to expire.
func (r *run) whenLasting(attempt func() (wait time.Duration, err error)) error {
	for {
		wait, err := attempt()
		if err != nil || wait == 0 {
			return err
		}
		if !r.task.Sleep(wait) || r.halted() != nil {
			return cmp.Or(r.halted(), link.ErrStopping)
		}
	}
}

func (r *run) read(q request) (wait time.Duration, err error) {
	l, spec := r.LinkTo(q.shard), q.cmd.Spec
	switch {
	case (spec == countKeys || spec == randomKey) && r.pool.HoldsCopies(r.state.Database): // The count is a script itself.
	case r.hidesLog(q):
		return r.step(q, "", nil)
	case r.current.cmd == nil:
		q.take(r.task.Exchange(l, call.Transaction(q.calls()...)))
		return 0, q.fault
	case len(q.fresh) > 0 || !spec.HasKeys() || spec.Flags.Has(command.Blocking) || isOptional(spec) || r.stepLink(q.shard).Role != l.Role:
		return r.step(q, "", nil)
	}
	for _, each := range q.calls() {
		r.task.Forward(l, each)
	}
	q.results = nil
	for _, reply := range r.task.CollectRaw() {
		if reply.Failure != nil || reply.HasCode("BUSY ") || reply.HasCode("LOADING ") {
			return 0, errorOf(reply)
		}
		q.results = append(q.results, reply.Raw)
	}
	return 0, nil
}

// hidesLog reports whether a command would count, delete or move the hash that has the run's entries.
func (r *run) hidesLog(q request) bool {
	return call.Has(q.cmd.Spec, call.CoversKeyspace) && len(r.log.stored[q.shard]) > 0
}

// stepLink is in the client's protocol, as its own links are. The step script speaks the script's by itself.
func (r *run) stepLink(s *pool.Shard) *link.Link {
	saved := r.state
	defer func() { r.state = saved }()
	r.state.Protocol = r.x.state.Protocol
	return r.LinkTo(s)
}

// step has step.lua run a part, and store an entry unless that is nil.
func (r *run) step(q request, field string, entry []byte) (wait time.Duration, err error) {
	options := ""
	for _, option := range []struct {
		letter string
		holds  bool
	}{{"3", r.state.Protocol == resp.RESP3}, {"h", r.hidesLog(q)}, {"d", r.isDirty || r.current.flags.Has(script.AllowOOM)}} {
		if option.holds {
			options += option.letter
		}
	}
	name := "EVALSHA"
	if entry == nil && !r.hidesLog(q) {
		name = "EVALSHA_RO"
	}
	var args [][]byte
	for _, word := range []string{
		name, stepDigest, "1", ledger.Key, options, strconv.Itoa(r.pool.Config.Database), strconv.Itoa(q.shard.Database(r.state)),
		strconv.FormatInt(expiryMargin.Milliseconds(), 10), field,
	} {
		args = append(args, []byte(word))
	}
	args = append(append(args, entry, strconv.AppendInt(nil, int64(len(q.fresh)), 10)), q.fresh...)
	for _, each := range decodeCommands(q.encoded) {
		args = append(append(args, strconv.AppendInt(nil, int64(len(each.Args)), 10)), each.Args...)
	}
	l, cmd := r.stepLink(q.shard), call.Resolve(resp.AppendCommand(nil, args...))
	reply := r.task.Exchange(l, cmd)
	if reply.HasCode("NOSCRIPT ") && r.halted() == nil { // It returns no command's error as its own, so it has not run.
		l.Tell("SCRIPT", "LOAD", stepScript)
		reply = r.task.Exchange(l, cmd)
	}
	if err := errorOf(reply); err != nil {
		return 0, err
	}
	if resp.Kind(reply.Raw[0]) == resp.KindInt {
		left, _ := resp.Header(reply.Raw)
		return time.Duration(left+1) * time.Millisecond, nil
	}
	q.take(outcome.Of(resp.BulkText(reply.Raw)))
	return 0, q.fault
}

// write applies a part exactly once, with its entry.
func (r *run) write(q request) error {
	if result, replayed := r.log.replayWrite(q.cmd); replayed {
		if r.x.done, r.isDirty = 1, true; len(result) > 0 {
			q.take(outcome.Of(result))
		}
		return r.noteDivergence()
	}
	if r.failure = cmp.Or(r.failure, r.checkResumption(q.shard)); r.failure != nil {
		return r.failure
	}
	entry, err := r.log.next(q.cmd, func() []byte { return r.encodeHeader(q.shard) })
	if err != nil {
		return err
	}
	encoded, inDoubt := entry.Encode(), false
	applied := r.persist(q.shard, func() error {
		if inDoubt {
			if found, err := r.findEntry(q, entry); found || err != nil {
				return err
			}
		}
		err := r.whenLasting(func() (time.Duration, error) { return r.applyWrite(q, entry.Field(), encoded) })
		if lost, _ := errors.AsType[*outcome.Failure](err); lost.MayHaveApplied() || resp.ErrorCode(err) == "ERR" {
			inDoubt, r.x.done = true, 1
		}
		return err
	})
	if applied || inDoubt {
		r.log.commit(q.shard, entry, len(encoded)+sizeOf(q.results))
	}
	if !applied {
		return r.failure
	}
	r.x.done = 1
	r.isDirty = r.isDirty || !slices.ContainsFunc(q.results, func(result []byte) bool { return outcome.Of(result).HasCode("OOM ") })
	return nil
}

func sizeOf(results [][]byte) (size int) {
	for _, result := range results {
		size += len(result)
	}
	return size
}

func (r *run) applyWrite(q request, field string, entry []byte) (wait time.Duration, err error) {
	l := r.stepLink(q.shard)
	if err := r.checkConnection(l); err != nil {
		return 0, err
	}
	r.sender.Pinned = r.log.firstShard != nil
	defer func() { r.sender.Pinned = false }()
	if r.current.cmd != nil || call.Has(q.cmd.Spec, call.CoversKeyspace) {
		return r.step(q, field, entry)
	}
	// Through Lua, the reply to a command of the transaction's own would not be exact.
	logged := &part{shard: q.shard, database: r.state.Database}
	logged.add(0, call.Resolve(resp.AppendCommand(nil, []byte("HSET"), []byte(ledger.Key), []byte(field), entry)))
	if q.take(r.task.Exchange(l, call.Transaction(append(q.calls(), logged.calls()...)...))); resp.IsRefusal(q.fault) {
		return r.step(q, field, entry)
	}
	return 0, q.fault
}

// checkConnection is for a proxy that may have been frozen, and its run finished by another. A shard that has restarted
// since would let it in again. So a write takes only a connection that was open while the run's first entry still lay.
func (r *run) checkConnection(l *link.Link) error {
	if r.log.firstShard == nil {
		r.connections = make(map[*link.Link]int, len(r.pool.Shards))
		for _, s := range r.pool.Shards {
			if open := r.stepLink(s); open.Connected() || open == l {
				r.connections[open] = open.Connection()
			}
		}
		return nil
	}
	if number, known := r.connections[l]; known && number == l.Connection() {
		return nil
	}
	number := l.Connection()
	if err := errorOf(r.task.Exchange(l, call.New("PING"))); err != nil {
		return err
	}
	first := r.askHash(r.log.firstShard, "HEXISTS", r.log.field(1))
	switch {
	case first.IsError():
		return errorOf(first)
	case number != l.Connection():
		return link.ErrClosed
	case first.Decode().Int == 0:
		r.failure = errLogLost
		return r.failure
	}
	if r.connections == nil {
		r.connections = map[*link.Link]int{}
	}
	r.connections[l] = number
	return nil
}

// findEntry says whether a write whose reply was lost has been applied, and then takes its results.
func (r *run) findEntry(q request, entry ledger.Entry) (found bool, err error) {
	if !r.killLostWrites(q.shard) {
		return false, outcome.Unavailable(q.shard.Name, link.ErrClosed, outcome.MaybeApplied).Failure
	}
	reply := r.askHash(q.shard, "HGET", entry.Field())
	if reply.IsError() {
		return false, errorOf(reply)
	}
	if reply.IsNull() {
		return false, r.confirmAbsence(q.shard)
	}
	stored, err := ledger.DecodeEntry(resp.BulkText(reply.Raw))
	if q.results = nil; len(stored.Result) > 0 {
		q.take(outcome.Of(stored.Result))
	}
	return true, err
}

// confirmAbsence returns nil if an entry that a shard lacks has never been stored. The hash is evicted whole, so an earlier entry proves that.
func (r *run) confirmAbsence(s *pool.Shard) error {
	if stored := r.log.stored[s]; len(stored) > 0 {
		if earlier := r.askHash(s, "HEXISTS", r.log.field(stored[len(stored)-1])); earlier.IsError() || earlier.Decode().Int == 1 {
			return errorOf(earlier)
		}
	}
	return r.doubtEviction(s)
}

// doubtEviction is for a write without an entry. If its shard evicts keys, the write may have
// been applied and its entry evicted. It is then not made a second time.
func (r *run) doubtEviction(s *pool.Shard) error {
	reply := r.task.Call(s, "INFO", "memory", "stats")
	err := errorOf(reply.Reply())
	if err != nil && !isLasting(err) {
		return err
	}
	info := resp.InfoFields(reply.String())
	// After CONFIG SET, the present policy need not be the one that has evicted.
	evictsAnyKey := strings.HasPrefix(info["maxmemory_policy"], "allkeys") || s.Pool.Tuner.Has(tuning.EvictionPolicy)
	if err != nil || evictsAnyKey && info["evicted_keys"] != "0" {
		return errLogLost
	}
	return nil
}
