package link

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"keyway/internal/redis/cluster"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
)

// maxMarkerBytes has room for a loop's secret and a number.
const maxMarkerBytes = 48

// multiTrust is how long after the shard has accepted MULTI an idle link expects it to again.
const multiTrust = 100 * time.Millisecond

var (
	encodedMulti      = resp.AppendCommand(nil, "MULTI")
	encodedIdleScript = resp.AppendCommand(nil, "EVAL", "return 0", "0")
	encodedAsking     = resp.AppendCommand(nil, "ASKING")
	encodedCaching    = [...][]byte{
		CachingYes: resp.AppendCommand(nil, "CLIENT", "CACHING", "YES"),
		CachingNo:  resp.AppendCommand(nil, "CLIENT", "CACHING", "NO"),
	}
)

// step is the part that one command has in a unit.
type step uint8

const (
	stepPrefix step = iota // whose reply is dropped
	stepProbe
	stepMulti
	stepQueued
	stepResult // the command itself, or EXEC
	stepMarker
	stepSwitch // SELECT or HELLO
)

// frame is the state of a unit that has several commands, or one that the link waits for.
type frame struct {
	steps []step // without a reply so far
	// transaction is the EXEC. Any other command lies in the unit's bytes from start.
	transaction *call.Call
	// end follows the command that takes effect, and gateAt the one that may be waited for.
	start, end, gateAt int
	// marker is the text that PING must return.
	marker []byte
	search markerSearch
	// restores means that the transaction ends with a SELECT of the link's.
	restores bool

	// refusal is the first error of a probe or at queueing.
	refusal []byte
	result  []byte // while the marker is missing

	// These spare a script further allocations.
	fewSteps   [8]step
	markerText [maxMarkerBytes]byte
}

// sendFramed queues a unit with all that must go with its command.
func (l *Link) sendFramed(u *Unit, cmd *call.Call) {
	f, from, scripting := l.group.Loop.frames.Get(), u.From, false
	f.steps = slices.Grow(f.fewSteps[:0], len(cmd.Queued)+len(f.fewSteps))
	add := func(s step, encoded []byte) {
		f.steps = append(f.steps, s)
		l.put(u, encoded)
	}
	announce := func() {
		if from.Asking {
			add(stepPrefix, encodedAsking)
		}
	}
	u.frame = f
	l.enqueue(u)
	for each := range cmd.Commands() {
		if !call.Has(each.Spec, call.Scripting) {
			continue
		}
		if scripting = true; from.Scripts == nil || each == cmd && !call.Has(each.Spec, call.RunsScript) {
			continue
		}
		if source := from.Scripts.Prepare(each); source != "" && !l.NoteScript(each.Args[1]) {
			add(stepPrefix, resp.AppendCommand(nil, "SCRIPT", "LOAD", source))
		}
	}
	// A script that has run can return a refusal's very bytes. Its reply counts as
	// one only if the node has just refused to look at the same keys.
	if l.group.InCluster && call.Has(cmd.Spec, call.RunsScript) && len(cmd.KeyIndexes()) > 0 {
		probe := [][]byte{[]byte("EXISTS")}
		for _, key := range cmd.Keys() {
			probe = append(probe, key)
		}
		if u.writes { // A node that fails over pauses writes, so the probe must wait as the script will.
			add(stepPrefix, encodedIdleScript)
		}
		announce()
		add(stepProbe, resp.AppendCommand(nil, probe...))
	}
	if announce(); from.Caching != CachingUnsaid && l.Role == Tracking {
		add(stepPrefix, encodedCaching[from.Caching])
	}

	if f.start = u.Size; cmd.Spec != call.Exec {
		add(stepResult, cmd.Encoded)
	} else {
		add(stepMulti, encodedMulti)
		if f.transaction = call.Transaction(cmd.Queued...); cmd.IsRehearsal() {
			f.transaction = call.Rehearsal(cmd.Queued...)
		}
		l.setGate(u)
		for _, queued := range cmd.Queued {
			if !queued.AtProxy {
				f.restores = f.restores || queued.Spec == call.Select
				add(stepQueued, queued.Encoded)
			}
		}
		if f.restores { // Inside the transaction, so that the shard refuses the whole if it would not go back.
			add(stepQueued, l.encodeSelect())
		}
		add(stepResult, f.transaction.Encoded)
	}

	// Redis (7.2 and 8) copies the line breaks of an error that a script throws into its reply, which
	// makes two replies of one, and would hand every later reply to the wrong client. So a PING
	// with a text that no script can know marks where the script's reply must have ended.
	if f.end = u.Size; scripting {
		loop := l.group.Loop
		loop.markers++
		f.marker = strconv.AppendInt(append(f.markerText[:0], loop.Secret...), int64(loop.markers), 10)
		loop.scratch = resp.AppendBulk(append(loop.scratch[:0], "*2\r\n$4\r\nPING\r\n"...), f.marker)
		add(stepMarker, loop.scratch)
	}
	l.transmit()
}

func (l *Link) encodeSelect() []byte {
	return resp.AppendCommand(nil, "SELECT", strconv.Itoa(l.group.Database(l.State)))
}

// NoteScript says that the shard has a script, and reports whether that was known. It
// holds only until the loop's clock moves on, since anybody may flush a shard's scripts.
func (l *Link) NoteScript(digest []byte) (known bool) {
	k := &l.Learned
	if k.scriptsAt != l.loop.Elapsed() {
		k.scripts, k.scriptsAt = k.scripts[:0], l.loop.Elapsed()
	}
	if known = slices.Contains(k.scripts, string(digest)); !known {
		k.scripts = append(k.scripts, string(digest))
	}
	return known
}

// Switch puts a private link into another state. If the shard refuses, what follows fails unsent.
func (l *Link) Switch(next State) {
	previous := l.State
	if l.State = next; l.conn == nil && l.cancelDial == nil {
		return // The handshake will.
	}
	if next.Protocol != previous.Protocol {
		l.sendSwitch(resp.AppendCommand(nil, "HELLO", strconv.Itoa(int(next.Protocol))))
	}
	if next.Database != previous.Database {
		l.sendSwitch(l.encodeSelect())
	}
}

func (l *Link) sendSwitch(encoded []byte) {
	u := l.group.Loop.newUnit(proxyItself, ReceiverFunc(ignore), 0)
	u.writes, u.confirms, u.frame = false, false, &frame{steps: []step{stepSwitch}, end: len(encoded)}
	l.send(u, encoded)
	l.setGate(u)
}

// setGate follows the command that the rest of the stream may have to wait for.
func (l *Link) setGate(u *Unit) {
	if u.frame.gateAt = u.Size; l.conn != nil && l.gate == nil && l.gates(u) {
		l.gate = u
	}
}

// gates reports whether nothing may be written behind a unit's MULTI, SELECT or HELLO before the
// shard has accepted it. Behind a refused MULTI, a transaction's commands would run one by one.
// Waiting for each would leave one transaction per round trip, so a busy link relies on the last.
func (l *Link) gates(u *Unit) bool {
	if f := u.frame; f == nil || f.transaction == nil {
		return f != nil && f.gateAt > 0
	}
	return !l.Learned.transacts || u == l.head && l.loop.Elapsed()-l.Learned.transactedAt > multiTrust
}

func (l *Link) onFramedReply(u *Unit, raw []byte) {
	f, failed := u.frame, resp.IsError(raw)
	current := f.steps[0]
	switch {
	case current == stepMarker && failed: // It may be PING's own.
		l.breakDown(fmt.Errorf("it answered a check after a script with %.100q", errorText(raw)))
		return
	case current == stepMarker && (resp.Kind(raw[0]) != resp.KindBulk || !bytes.Equal(resp.BulkText(raw), f.marker)):
		return // the rest of a script's error
	case current == stepSwitch && failed:
		l.breakDown(resp.ServerError(errorText(raw)))
		return
	case current == stepMulti && failed && l.gate != u:
		f.end = f.gateAt // Its commands take effect without EXEC.
		l.startOver(fmt.Errorf("it has begun to refuse MULTI, with %.200q", errorText(raw)))
		return
	case current == stepResult:
		if fault := f.check(raw); fault != nil {
			l.startOver(fault)
			return
		}
	}
	l.count(u, raw)
	f.steps = f.steps[1:]
	switch {
	case current == stepMulti && failed:
		l.Learned.transacts = false
		l.head, l.waiting = u.next, l.waiting-len(f.steps)
		l.writeQueue(u.offset + int64(f.gateAt))
		l.finish(u, outcome.Abort(raw), nil)
		return
	case current == stepMulti:
		l.Learned.transacts, l.Learned.transactedAt = true, l.loop.Elapsed()
	case current == stepResult && len(f.steps) > 0:
		f.result = bytes.Clone(raw)
	case current == stepMarker:
		raw = f.result
	case failed && f.refusal == nil && (current == stepProbe || current == stepQueued):
		f.refusal = bytes.Clone(raw)
	}
	if l.gate == u && (current == stepMulti || current == stepSwitch) {
		l.writeOn(u.next, l.withheldBytes())
	}
	if len(f.steps) == 0 {
		l.head = u.next
		reply, evidence := f.conclude(u.Spec, raw)
		l.finish(u, reply, evidence)
	}
}

// check returns an error if the connection cannot go on after a unit's result.
func (f *frame) check(result []byte) error {
	reply := outcome.Of(result)
	_, redirected := cluster.ParseRefusal(result)
	switch {
	case f.marker != nil && bytes.Contains(result, f.marker):
		return errors.New("a script's error has run into the replies that follow it")
	case f.transaction != nil && reply.IsError() && !reply.HasCode("EXECABORT") && !redirected: // It may still be open.
		return fmt.Errorf("it answered EXEC with %.200q", errorText(result))
	case f.restores:
		if results := reply.Decode().Elements; len(results) > 0 && outcome.Of(results[len(results)-1].Raw).HasCode("NOPERM") {
			return errors.New("it has begun to refuse SELECT")
		}
	}
	return nil
}

// conclude returns the unit's reply, and what a cluster's refusal of it would show in.
func (f *frame) conclude(spec *command.Spec, result []byte) (reply, evidence []byte) {
	_, refused := cluster.ParseRefusal(f.refusal)
	switch {
	case f.transaction != nil && f.refusal != nil && (outcome.Of(result).HasCode("EXECABORT") || f.transaction.IsRehearsal()):
		return outcome.Abort(f.refusal), f.refusal // The client was not there to see it.
	case f.transaction == nil && spec != nil && call.Has(spec, call.RunsScript) && !refused:
		return result, nil
	}
	return result, result
}
