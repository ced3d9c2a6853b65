package commit

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"keyway/internal/eventloop"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/redis/script"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/claim"
	"keyway/proxy/internal/ledger"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
)

const (
	// busyAfter is Redis's default for busy-reply-threshold.
	busyAfter = 5 * time.Second
	// longestRoundTrip is more than a healthy shard or peer takes.
	longestRoundTrip = 250 * time.Millisecond
	// MaxScriptTime ends a script, so that an endless one gives its keys back. Waits for a shard that has failed do not count.
	MaxScriptTime = 30 * time.Second
)

var (
	errScriptTime = resp.ServerError(fmt.Sprintf("ERR Script stopped after %v, the limit for one whose keys are on several shards.", MaxScriptTime))
	errStopped    = resp.ServerError("ERR Script stopped where its log says that it has failed.")
	currentTime   = command.Named("time")
)

// run is a script that the proxy evaluates, or a transaction that has one.
//
// What a script writes depends on each reply, so there are no two rounds. Its commands go to their shards one at a
// time, under the claim, and each write leaves an entry of a log there. Once the first has, there is only the way forward.
type run struct {
	*batch
	x      *Transaction
	header ledger.Header
	log    runLog
	cover  coverage
	// database is that of the next command.
	database int
	// messages are published last, so that no subscriber looks for what has yet to be written.
	messages     []*call.Call
	messageBytes int
	sources      []*storedSource
	modules      map[string]*command.Spec
	// connections number those that were open when the run was last known to be this proxy's.
	connections map[*link.Link]int
	// failure, once set, is why the run cannot go on.
	failure error
	// isDirty says that a write has been accepted. From then on a full shard takes the others, as Redis does.
	isDirty bool
	// isResumed holds in a recovery, until the first write that the log does not have.
	isResumed bool

	current     scriptState
	attemptedAt time.Duration    // or 0 between attempts
	busyTimer   *eventloop.Timer // nil in a recovery
	shown       claim.Script
}

// scriptState is what each script begins afresh.
type scriptState struct {
	// stalled is the part of the time since it began that faults have taken.
	began, stalled time.Duration
	cmd            *call.Call // nil between scripts
	flags          script.Flags
	deadline       time.Duration
	now            outcome.Reply // to TIME, once asked
	hasWritten     bool
	// place is how far it has come. Questions about its rights count as calls, since they may ask a shard.
	place ledger.Stop
}

func hasScript(x *Transaction) bool {
	return slices.ContainsFunc(x.steps, func(s step) bool { return s.reach == interpreted })
}

// interpret carries out a transaction that [hasScript].
func (b *batch) interpret(x *Transaction) {
	r := &run{batch: b, x: x, shown: claim.Running, log: newLog(b.claim.Proxy)}
	r.header = ledger.Header{Pool: x.from.Name, User: x.User, Database: x.database, Databases: x.Databases, Seed: rand.Uint32()}
	r.log.isUnused = !x.Cmd.Writes()
	r.noteClaimed(b.keys)
	r.busyTimer = b.pool.Loop.NewTimer(r.showBusy)
	defer r.busyTimer.Stop()
	defer r.releaseSources()
	if x.Cmd.Spec == call.Exec {
		r.failure = r.rehearse()
	}
	if r.carryOut(); r.failure != nil && x.done == 0 {
		b.refuse(x, r.failure)
	} else if r.failure != nil {
		b.fail(x, r.failure)
	} else if x.to != nil {
		b.succeed(x)
	}
	if isFinal(r.failure) {
		r.giveUp()
	}
	r.deleteRest()
}

// rehearse finds what would have one Redis refuse the transaction whole, on the shards whose keys it names.
func (r *run) rehearse() error {
	queued := map[*pool.Shard][]*call.Call{}
	for _, s := range r.x.steps {
		if keys := s.cmd.KeyIndexes(); len(keys) > 0 && s.reach != interpreted {
			owner := r.pool.Owner(s.cmd.Args[keys[0]])
			if !slices.ContainsFunc(queued[owner], func(other *call.Call) bool { return other.Spec == s.cmd.Spec }) {
				queued[owner] = append(queued[owner], s.cmd)
			}
		}
	}
	for _, s := range r.shards {
		r.task.Forward(r.SharedLinkTo(s), call.Rehearsal(queued[s]...))
	}
	for _, reply := range r.task.CollectRaw() {
		if err := errorOf(reply); err != nil {
			return err
		}
	}
	return nil
}

// carryOut gives each step its reply, and ends the run.
func (r *run) carryOut() {
	r.database = r.header.Database
	for i := 0; i < len(r.x.steps) && r.failure == nil; i++ {
		switch s := &r.x.steps[i]; s.reach {
		case interpreted:
			s.reply = r.evaluate(s.cmd, uint32(i))
		case selects:
			if s.reply = outcome.OK; r.x.selects(s) >= 0 { // Otherwise the proxy's own SELECT gives the error.
				r.database = r.x.selects(s)
			}
		default:
			reply, err := r.perform(s.cmd, r.x.state.Protocol)
			if s.reply = reply; err != nil {
				s.reply = outcome.Error(err)
			}
		}
	}
	if r.failure == nil {
		r.publish()
	}
	if r.failure == nil {
		r.deleteFirst()
	}
}

func (r *run) evaluate(cmd *call.Call, number uint32) outcome.Reply {
	database := r.database
	r.current = scriptState{cmd: cmd, began: r.pool.Loop.Elapsed(), deadline: r.pool.Loop.Elapsed() + MaxScriptTime, place: ledger.Stop{Step: number}}
	if r.busyTimer != nil {
		r.busyTimer.Reset(busyAfter)
	}
	reply := r.interpreter.Run(r.task, cmd, r.x.state.Protocol, r.header.Seed+number, r)
	if reply.IsError() {
		r.log.recordStop(r.current.place)
	}
	r.current, r.database, r.claim.Killed = scriptState{}, database, false
	r.show(claim.Running)
	return reply
}

// showBusy has the commands that wait for the script's keys answered, and lets SCRIPT KILL at it.
func (r *run) showBusy() {
	switch {
	case r.current.cmd == nil:
	case len(r.waitingFor) > 0, r.current.stalled+r.stall() > r.pool.Loop.Elapsed()-r.current.began-busyAfter:
		r.busyTimer.Reset(longestRoundTrip)
	case r.current.hasWritten:
		r.show(claim.Unkillable)
	default:
		r.show(claim.Killable)
	}
}

// stall is how long the present attempt has taken, if that points to a fault. A script that
// waits for a failover or a silent proxy is not busy, and others should wait with it.
func (r *run) stall() time.Duration {
	if span := r.pool.Loop.Elapsed() - r.attemptedAt; r.attemptedAt > 0 && span > longestRoundTrip {
		return span
	}
	return 0
}

func (r *run) show(state claim.Script) {
	if r.busyTimer != nil && state != r.shown {
		r.shown = state
		r.claim.ShowScript(state, r.current.cmd != nil && call.Has(r.current.cmd.Spec, call.CallsFunction))
	}
}

// These make a run an [interpret.Server].

func (r *run) Begin(flags script.Flags) { r.current.flags = flags }

func (r *run) Interrupt() error {
	switch halted := r.halted(); {
	case r.failure != nil:
	case halted != nil:
		r.failure = halted
	case r.log.stopsAt(r.current.place):
		return errStopped
	case r.log.isReplaying() && r.pool.Loop.Elapsed() < r.current.deadline+MaxScriptTime: // This proxy may be slower than the first.
	case r.claim.Killed && !r.current.hasWritten:
		return script.ErrKilled
	case r.pool.Loop.Elapsed() > r.current.deadline:
		r.pool.Logger.Warn("a script has been stopped at its time limit", "script", r.current.cmd.ScriptName(), "has_written", r.current.hasWritten)
		return errScriptTime
	}
	return r.failure
}

func (r *run) Allows(args [][]byte) (allowed, known bool) {
	if r.log.stopsAt(r.current.place) {
		return false, false
	}
	r.current.place.Calls++
	cmd := r.resolve(args)
	if cmd.Spec == nil || r.shardsLack(cmd) {
		return false, false
	}
	return r.host.Permit(r.header.Pool, r.header.User, cmd) == nil, true
}

func (r *run) Call(args [][]byte, protocol resp.Protocol) ([]byte, error) {
	if err := r.Interrupt(); err != nil {
		return nil, err
	}
	r.current.place.Calls++
	cmd := r.resolve(args)
	refusal := script.Refusal(cmd.Spec, len(args), r.current.flags.Has(script.NoWrites))
	if refusal != nil && cmd.Spec != nil && r.shardsLack(cmd) {
		refusal = script.ErrUnknownCommand
	}
	if r.failure != nil {
		return nil, r.failure
	}
	if refusal == nil {
		refusal = r.host.Permit(r.header.Pool, r.header.User, cmd)
	}
	if refusal != nil {
		return outcome.Error(refusal).Raw, nil
	}
	if cmd.Spec == currentTime && r.current.now.Raw != nil { // The clock stands still in a script.
		return r.current.now.Raw, nil
	}
	if cmd.Spec.Flags.Has(command.Write) {
		if r.current.hasWritten = true; r.shown == claim.Killable {
			r.show(claim.Unkillable)
		}
	}
	cmd.InPlace = cmd.Spec == call.Scan
	reply, err := r.perform(cmd, protocol)
	switch {
	case errors.Is(err, errOtherPool), errors.Is(err, pool.ErrKeysApart): // The script may catch these, as on a cluster.
		return outcome.Error(err).Raw, nil
	case err != nil:
		return nil, err
	case cmd.Spec == currentTime:
		r.current.now = reply
	case cmd.Spec == call.Select && !reply.IsError():
		number, _ := resp.ParseInt(args[1])
		r.database = int(number)
	}
	return reply.Raw, nil
}

// resolve returns a call without a spec if neither the table nor the shards know the command.
func (r *run) resolve(args [][]byte) *call.Call {
	cmd := call.Decode(nil, resp.AppendCommand(nil, args...))
	if cmd.Spec, _ = command.Resolve(cmd.Args); command.Lookup(args[0]) == nil && command.IsPlainWord(args[0]) {
		cmd.Spec = r.describe(string(args[0]))
	}
	return cmd
}

// isOptional reports whether a command of the table is one that Redis 7.2 lacks.
func isOptional(spec *command.Spec) bool {
	return spec.ID != command.Other && spec.Flags.Has(command.Newer|command.Module)
}

// shardsLack costs a round trip, so it is only for a call that no shard gets to answer.
func (r *run) shardsLack(cmd *call.Call) bool {
	return isOptional(cmd.Spec) && r.describe(cmd.Spec.Name) == nil
}

// describe returns what a shard says of a command, or nil if it has none such.
func (r *run) describe(name string) *command.Spec {
	if _, asked := r.modules[name]; !asked {
		if r.modules == nil {
			r.modules = map[string]*command.Spec{}
		}
		reply, _ := r.perform(call.New("COMMAND", "INFO", name), resp.RESP2) // A failure stays with the run.
		r.modules[name] = nil
		if infos := reply.Decode().Elements; len(infos) == 1 {
			r.modules[name] = command.FromInfo(infos[0])
		}
	}
	return r.modules[name]
}
