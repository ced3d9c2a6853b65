package commit

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/redis/script"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/claim"
	"keyway/proxy/internal/gate"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
)

const (
	// maxWidenings is how often a run adds keys to its claim before it takes the whole pool. Every command has to look at each.
	maxWidenings = 256
	// maxMessageBytes are held back. Beyond that, messages are published before the run's end.
	maxMessageBytes = 1 << 20
)

var errOtherPool = errors.New("CROSSSLOT A script cannot use keys that routes send to different pools")

// coverage is what a run has claimed, and what it has used.
type coverage struct {
	claimed   map[claim.Hash]bool // true once used
	wholePool bool
	widenings int
}

func (r *run) noteClaimed(keys *claim.Keys) {
	if r.cover.claimed == nil {
		r.cover.claimed = map[claim.Hash]bool{}
	}
	if keys.Scope == claim.WholePool {
		r.cover.wholePool, r.log.claimed = true, append(r.log.claimed, 0)
	}
	for _, hash := range keys.Hashes {
		if _, has := r.cover.claimed[hash]; !has {
			r.cover.claimed[hash], r.log.claimed = false, append(r.log.claimed, uint64(hash))
		}
	}
}

// claimKeys returns once the run has a command's keys to itself, with those that it has not used before.
func (r *run) claimKeys(cmd *call.Call) (fresh [][]byte, err error) {
	anyKey := r.pool.ReachesAnyKey(cmd) || call.HidesKeys(cmd.Spec)
	if anyKey && r.x.from != r.pool {
		return nil, errOtherPool
	}
	lacks := anyKey
	for _, key := range cmd.Keys() {
		if r.x.from.Home(key) != r.pool {
			return nil, fmt.Errorf("%w; %.100q belongs to pool %s", errOtherPool, key, r.x.from.Home(key).Name)
		}
		used, has := r.cover.claimed[claim.HashOf(key)]
		if lacks = lacks || !has; !used {
			fresh = append(fresh, key)
			r.x.prefix.Add(key)
		}
		if r.current.cmd != nil && r.current.cmd.Script.Met != nil { // Even if an earlier script of the transaction has used it.
			r.current.cmd.Script.Met(key)
		}
	}
	if anyKey {
		r.x.prefix.Add(nil)
	}
	if r.log.isReplaying() { // The dead proxy's claims are still in force.
		return nil, nil
	}
	if lacks && !r.cover.wholePool && !r.persist(nil, func() error { return r.widen(cmd) }) {
		return nil, r.failure
	}
	for _, key := range fresh {
		r.cover.claimed[claim.HashOf(key)] = true
	}
	return fresh, nil
}

func (r *run) widen(cmd *call.Call) error {
	f := r.footprintOf()
	if f.Add(r.pool, cmd); r.cover.widenings == maxWidenings {
		f.AddPool()
	}
	keys, err := r.claim.Widen(f)
	if errors.Is(err, gate.ErrRevoked) { // The run's own claim is about to follow, and nobody would end another widening.
		r.claim.Abandon()
	}
	if err == nil {
		r.cover.widenings++
		r.noteClaimed(keys)
	}
	return err
}

// persist repeats an attempt until it succeeds, and reports whether it has. Until the run has written, it gives up instead.
// The shard that the attempt needs may be nil.
func (r *run) persist(needs *pool.Shard, attempt func() error) bool {
	began := r.pool.Loop.Elapsed()
	r.attemptedAt = began
	defer func() { r.current.stalled, r.attemptedAt = r.current.stalled+r.stall(), 0 }()
	for tries := 0; r.failure == nil; tries++ {
		err := r.halted()
		if err == nil {
			err = attempt()
		}
		switch {
		case err == nil && tries > 0:
			r.waitingFor, r.current.deadline = nil, r.current.deadline+r.pool.Loop.Elapsed()-began
			return true
		case err == nil:
			return true
		case r.x.done == 0 || r.halted() != nil || isFinal(err):
			r.failure = err
		case isLasting(err):
			r.failure = fmt.Errorf("%w: %w", errGivenUp, err)
		case tries > 0: // A connection that has just ended is worth one more try before the client is told.
			r.waitingFor = namesOf(r.awaited(needs))
			if r.fail(r.x, err); !r.pause() {
				r.failure = err
			}
		}
	}
	return false
}

// isLasting reports whether another attempt would meet the same error, such as a reply that is too large.
func isLasting(err error) bool {
	if own, ok := errors.AsType[*outcome.Failure](err); ok {
		return !own.Unanswered()
	}
	return resp.ErrorCode(err) == "ERR" || resp.IsDenial(err)
}

func (r *run) awaited(needs *pool.Shard) []*pool.Shard {
	if needs != nil {
		return []*pool.Shard{needs}
	}
	if slices.ContainsFunc(r.pool.Shards, isDown) {
		return slices.DeleteFunc(slices.Clone(r.pool.Shards), func(s *pool.Shard) bool { return !s.Down })
	}
	return r.pool.Shards
}

// perform runs one command of a script or of its transaction.
func (r *run) perform(cmd *call.Call, protocol resp.Protocol) (reply outcome.Reply, err error) {
	fresh, err := r.claimKeys(cmd)
	if err != nil {
		return reply, err
	}
	if r.current.cmd == nil { // Nothing depends on the replies of a transaction's own commands.
		fresh = nil
	}
	saved := r.state
	defer func() { r.state = saved }()
	r.state.Protocol, r.state.Database = protocol, r.database
	isMessage := cmd.Spec.Route == command.RoutePubSub && script.Writes(cmd.Spec)
	if script.Writes(cmd.Spec) && !isMessage {
		return r.send(cmd, fresh)
	}
	reply, replayed := r.log.Replay()
	switch {
	case replayed:
	case isMessage:
		reply = outcome.Int(r.host.Receivers(cmd))
	default:
		reply, err = r.send(cmd, fresh)
	}
	switch {
	case r.current.cmd == nil:
		r.log.Record(outcome.Reply{})
	case err != nil: // The script may catch it and go on.
		r.log.Record(outcome.Error(err))
	default:
		r.log.Record(reply)
	}
	if isMessage {
		if r.messages, r.messageBytes = append(r.messages, cmd), r.messageBytes+len(cmd.Encoded); r.messageBytes > maxMessageBytes {
			r.publish()
		}
	}
	return reply, cmp.Or(err, r.noteDivergence())
}

// send plans a command as one step of a transaction, and gives the shards their parts one after the other.
func (r *run) send(cmd *call.Call, fresh [][]byte) (outcome.Reply, error) {
	s := &step{cmd: cmd}
	if s.reach, s.owner = r.reachOf(cmd); s.reach == unreachable {
		return s.reply, r.pool.KeysApart(cmd)
	}
	if s.reach == selects || s.reach == oneShard && s.owner == nil { // The shard only says whether there is such a database.
		s.reach, s.owner = oneShard, r.anyShard()
	}
	if call.HidesKeys(cmd.Spec) {
		var err error
		if s.owner, err = r.moduleOwner(cmd); err != nil {
			return s.reply, err
		}
	}
	var planned *round
	if !r.persist(nil, func() error { planned = r.planCall(s); return planned.refusal }) {
		return s.reply, r.failure
	}
	for _, p := range planned.parts {
		p.closeCommand()
		own := slices.DeleteFunc(slices.Clone(fresh), func(key []byte) bool { return r.pool.Owner(key) != p.shard })
		if err := r.sendPart(request{part: p, cmd: cmd, fresh: own, writes: script.Writes(cmd.Spec)}); err != nil {
			return s.reply, err
		}
	}
	if s.merge(r.state.Protocol) != nil { // Only a command of the transaction can have lost its reply.
		r.fail(r.x, errResultLost)
		return outcome.OK, nil
	}
	return s.reply, nil
}

// anyShard prefers one that the run needs anyway.
func (r *run) anyShard() *pool.Shard { return cmp.Or(r.log.firstShard, r.pool.AnyShard()) }

// planCall logs what the planner of a write reads, since the keys are not the same once a part has been applied.
func (r *run) planCall(s *step) *round {
	planned, mark := &round{database: r.database}, r.log.mark()
	if script.Writes(s.cmd.Spec) {
		r.task.Tape = &r.log
	}
	r.planStep(planned, r.x, s)
	if s.pieces, r.task.Tape = planned.pieces, nil; planned.refusal != nil {
		r.log.rewind(mark)
	}
	return planned
}

// moduleOwner asks a shard for the keys of a module's command.
func (r *run) moduleOwner(cmd *call.Call) (*pool.Shard, error) {
	if !script.Writes(cmd.Spec) { // Its reply is all that the log gets.
		defer r.log.rewind(r.log.mark())
	}
	found, err := r.perform(call.New(slices.Concat([]string{"COMMAND", "GETKEYS"}, cmd.Words())...), resp.RESP2)
	keys := found.Decode().Elements
	if err != nil || len(keys) == 0 {
		return r.anyShard(), err
	}
	if slices.ContainsFunc(keys, func(key resp.Value) bool {
		return r.pool.Home(key.Text) != r.pool || !r.pool.Together(keys[0].Text, key.Text)
	}) {
		return nil, pool.ErrKeysApart
	}
	return r.pool.Owner(keys[0].Text), nil
}

// publish sends the messages that have been held back, in their order.
func (r *run) publish() {
	for _, message := range r.messages {
		p := &part{shard: r.host.Publisher(message), database: r.state.Database}
		p.add(p.database, message)
		if r.sendPart(request{part: p, cmd: message, writes: true}) != nil {
			break
		}
	}
	r.messages, r.messageBytes = nil, 0
}
