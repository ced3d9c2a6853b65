package commit

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/crossing"
	"keyway/proxy/internal/gate"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// MaxBytes bounds a transaction's commands, and also all that its records repeat of them.
const MaxBytes = 128 << 20

var (
	errTooLarge = fmt.Errorf("it takes more than %d MB", MaxBytes>>20)
	errPools    = errors.New("routes send them to different pools")
)

// Transaction is EXEC, or one command that writes several keys.
type Transaction struct {
	// Cmd owns its bytes.
	Cmd *call.Call
	// Databases bounds the numbers that a SELECT in it may name.
	Databases int
	Watch     Watch // or nil
	// KeepsWatch is for a lone command of a client that watches keys. It keeps off that client's links, where EXEC would end the watch.
	KeepsWatch bool
	// User is the one whose rules hold in its scripts.
	User string

	owner     int64 // the client's id
	submitted time.Duration
	size      int // in bytes
	slow      bool
	// outdated means that keys have moved since its steps were given their owners.
	outdated bool

	from  *pool.Pool
	state link.State
	// client is nil unless the transaction runs alone, while its client waits.
	client   task.Session
	confirms bool
	caching  link.Caching
	to       link.Receiver // nil once it has its answer

	// steps are its commands but for those at the proxy. The first done of them have been applied.
	steps []step
	done  int
	// database is that of steps[done].
	database int
	// owed means that a mark on the shards promises the remaining steps.
	owed bool
	// prefix is that of its keys, and of those that its scripts have come upon.
	prefix crossing.Prefix
}

// Watch is a client's WATCH.
type Watch interface {
	Keys() [][]byte
	// Intact reports whether no key has changed. Under a claim the answer stays true.
	Intact(*task.Task) bool
}

// Planner reads what a command depends on, under the claim, and says what it writes. It must write nothing itself.
type Planner func(*task.Task, *call.Call) Plan

// Plan is how a command whose keys are apart is carried out.
type Plan struct {
	// Writes are applied in order on each shard, as one with the rest of the transaction.
	Writes []Write
	// Reply makes the command's reply from their results.
	Reply func(results []outcome.Reply) outcome.Reply
	// Refusal, if set, says why it cannot be carried out, where one Redis could: a shard has not answered, or a limit is passed.
	Refusal error
}

// Write is one command for one shard.
type Write struct {
	Shard *pool.Shard
	Call  *call.Call
}

// Answered is the plan of a command that writes nothing.
func Answered(reply outcome.Reply) Plan {
	return Plan{Reply: func([]outcome.Reply) outcome.Reply { return reply }}
}

// Home returns the pool in which a command, or a transaction with some watched keys, needs a claim.
// It is nil if everything is on one shard. With keys in several pools, it is the first key's, and mixed is set.
func Home(from *pool.Pool, cmd *call.Call, watched [][]byte) (home *pool.Pool, mixed bool) {
	var first *pool.Shard
	spans := false
	meet := func(s *pool.Shard) {
		if first == nil {
			first = s
		}
		spans, mixed = spans || s != first, mixed || s.Pool != first.Pool
	}
	routes := from.Placement.RoutesToPools()
	for each := range cmd.Commands() {
		if !each.AtProxy && from.ReachesAnyKey(each) {
			meet(from.Shards[0])
			meet(from.Shards[len(from.Shards)-1])
			spans = spans || call.Has(each.Spec, call.Sorts) // Even with one shard, a pattern may lead to another pool.
		}
		for _, index := range each.KeyIndexes() {
			if meet(from.Owner(each.Args[index])); spans && !routes {
				return from, false
			}
		}
	}
	for _, key := range watched {
		meet(from.Owner(key))
	}
	if !spans {
		return nil, false
	}
	return first.Pool, mixed
}

func (x *Transaction) watched() [][]byte {
	if x.Watch == nil {
		return nil
	}
	return x.Watch.Keys()
}

func (x *Transaction) addTo(f *gate.Footprint) {
	f.Add(x.from, x.Cmd)
	for _, key := range x.watched() {
		f.AddKey(x.from, key)
	}
}

func (x *Transaction) sizeBytes() (size int) {
	for each := range x.Cmd.Commands() {
		size += len(each.Encoded)
	}
	return size
}

// result is the reply once every step has its own.
func (x *Transaction) result() outcome.Reply {
	if x.Cmd.Spec != call.Exec {
		return x.steps[0].reply
	}
	reply := resp.AppendArrayHeader(nil, len(x.steps))
	for i := range x.steps {
		reply = append(reply, x.steps[i].reply.Raw...)
	}
	return outcome.Of(reply)
}

// refusal is the reply when nothing has been applied. A shard's own words reach a lone command as they are.
func (x *Transaction) refusal(reason error) outcome.Reply {
	failure := outcome.Failure{Effect: outcome.NotApplied}
	var shardSaid resp.ServerError
	lost, isOwn := errors.AsType[*outcome.Failure](reason)
	if isOwn {
		shardSaid, failure.Cause = resp.ServerError(lost.Text), lost.Cause
	} else {
		errors.As(reason, &shardSaid)
	}
	switch isExec := x.Cmd.Spec == call.Exec; {
	case isExec && shardSaid != "":
		failure.Text = fmt.Sprintf("EXECABORT Transaction discarded because of: %s (%s)", shardSaid, x.describe())
	case isExec:
		failure.Text = fmt.Sprintf("EXECABORT Transaction discarded because %s, and %v", x.describe(), reason)
	case errors.Is(reason, errPools):
		failure.Text = fmt.Sprintf("CROSSSLOT The command is refused because %s, and %v", x.describe(), reason)
	case isOwn:
		failure.Text = string(shardSaid)
	case shardSaid != "":
		return outcome.Error(shardSaid)
	default:
		failure.Text = fmt.Sprintf("ERR the command is refused because %s, and %v", x.describe(), reason)
	}
	return outcome.Error(&failure)
}

// Refused is the reply to a transaction from a client of some pool, for a reason that is known before it is submitted.
func (x *Transaction) Refused(from *pool.Pool, reason error) outcome.Reply {
	x.from = from
	return x.refusal(reason)
}

// Forbidden is [Transaction.Refused] in a pool whose settings rule out such transactions.
func (x *Transaction) Forbidden(from *pool.Pool, reason error) outcome.Reply {
	x.from = from
	apart := x.describe()
	if apart == spansEveryShard {
		return outcome.Errorf("CROSSSLOT Transaction discarded because %s, and %v", apart, reason)
	}
	return outcome.Errorf("%v; the transaction is discarded because %s, and %v", pool.ErrKeysApart, apart, reason)
}

const spansEveryShard = "it spans every shard"

// describe names two keys that do not stay together. If routes send some to different pools, it names two of those.
func (x *Transaction) describe() string {
	keys := slices.Clone(x.watched())
	for _, key := range x.Cmd.Keys() {
		keys = append(keys, key)
	}
	other := slices.IndexFunc(keys, func(key []byte) bool { return x.from.Home(key) != x.from.Home(keys[0]) })
	if other < 0 {
		other = slices.IndexFunc(keys, func(key []byte) bool { return !x.from.Together(key, keys[0]) })
	}
	if other < 0 {
		return spansEveryShard
	}
	return fmt.Sprintf("its keys %.100q and %.100q may be on different shards", keys[0], keys[other])
}

// failure is the reply when the transaction has been committed, or may have been.
func failure(cause error) outcome.Reply {
	if lost, ok := errors.AsType[*outcome.Failure](cause); ok {
		return outcome.Error(&outcome.Failure{Text: lost.Text, Effect: outcome.MaybeApplied, Cause: lost.Cause})
	}
	return outcome.Failed("ERR "+cause.Error(), outcome.MaybeApplied)
}

// errorOf returns nil for a reply that is no error.
func errorOf(reply outcome.Reply) error {
	if reply.Failure != nil {
		return reply.Failure
	}
	if refusal, _ := reply.Aborted(); refusal.IsError() {
		return refusal.Decode().Err()
	}
	return nil
}

func isTransient(err error) bool {
	lost, _ := errors.AsType[*outcome.Failure](err)
	return lost.Unanswered()
}
