package proxy

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"keyway/internal/cluster"
	"keyway/internal/command"
	"keyway/internal/resp"
)

const (
	// maxHops redirects in a row are followed at once: MOVED, and then ASK.
	maxHops = 2
	// After that a command starts again at its slot's owner, after a pause that doubles.
	minRetryPause = time.Millisecond
	maxRetryPause = 50 * time.Millisecond

	encodedAsking = "*1\r\n$6\r\nASKING\r\n"
)

// detour is the commands of one client that one link's node has refused, oldest first.
type detour struct {
	client *client
	origin *link
	// connection is the origin's number for the one that refused.
	connection int
	errands    []*errand
	byKey      map[string][]*errand
	// missing counts the replies that the origin owes before the errands can begin.
	missing int
	// giveUpAt moves on with every errand that gets through.
	giveUpAt time.Duration
}

// errand is a refused command, or a transaction, on its way to a node that runs it.
type errand struct {
	*detour
	place int // among the errands
	steps []step
	calls []call // without those that the table lacks
	keys  [][]byte
	// refusal is the latest, until the steps' replies are final.
	refusal cluster.Refusal
	// failure is set if it must not be sent again.
	failure error

	hops  int
	pause time.Duration
	// awaited counts the replies to the attempt under way.
	awaited int
}

// The parts of an errand's or a detour's requests that are no index.
const (
	partMarker = -1 - iota
	partProbe
)

// detourOf sends a marker, by which the link has answered all else of the client's.
func (l *link) detourOf(c *client) *detour {
	if l.detours[c] == nil {
		if l.detours == nil {
			l.detours = map[*client]*detour{}
		}
		d := &detour{client: c, origin: l, connection: l.failures, missing: 1, byKey: map[string][]*errand{}}
		l.detours[c], c.barred = d, true
		l.ask(d, partMarker, false, resp.AppendCommand(nil, "PING"))
	}
	return l.detours[c]
}

func newErrand(d *detour, steps []step) *errand {
	e := &errand{detour: d, place: len(d.errands), steps: steps, pause: minRetryPause}
	for _, s := range steps {
		args, _, _ := new(resp.RequestParser).Parse(s.encoded, nil)
		spec, err := command.Resolve(args)
		if err != nil {
			if spec = d.client.pool.moduleSpec(args[0]); spec == nil {
				continue
			}
		}
		e.calls = append(e.calls, call{spec: spec, args: args})
		for _, index := range spec.KeyIndexes(nil, args) {
			e.keys = append(e.keys, args[index])
		}
	}
	return e
}

func (e *errand) refused() bool { return e.refusal.Advice != 0 }

func (e *errand) writes() bool {
	return slices.ContainsFunc(e.steps, func(s step) bool { return s.writes })
}

func (e *errand) runsScript() bool {
	return slices.ContainsFunc(e.calls, func(cmd call) bool { return cmd.spec.Group == "scripting" })
}

// probe returns a command that a node refuses whenever it would refuse the errand,
// if a refusal needs that proof: a script may have run, and returned those very bytes.
// In a transaction they would lie inside EXEC's array.
func (e *errand) probe() []byte {
	if len(e.steps) > 1 || !e.runsScript() {
		return nil
	}
	return resp.AppendCommand(nil, slices.Insert(slices.Clone(e.keys), 0, []byte("EXISTS"))...)
}

// heedProbe makes a script's reply final, unless the reply to the probe bears out its refusal.
func (e *errand) heedProbe(reply []byte) (refused bool) {
	if _, refused = cluster.ParseRefusal(reply); refused {
		return true
	}
	if e.refused() && isShardFailure(reply) {
		e.steps[0].reply = withOutcome(reply, outcomeMaybeApplied)
	}
	e.refusal = cluster.Refusal{}
	return false
}

// overtake fails the errands that had to come before a command which has run at its place.
func (d *detour) overtake(ran *errand) {
	for _, key := range ran.keys {
		for _, e := range d.byKey[string(key)] {
			if e.place < ran.place && (e.writes() || ran.writes()) {
				e.failure = errOvertaken
			}
		}
	}
}

func (d *detour) add(steps []step, refusal cluster.Refusal) {
	e := newErrand(d, steps)
	e.refusal, d.errands = refusal, append(d.errands, e)
	for _, key := range e.keys {
		d.byKey[string(key)] = append(d.byKey[string(key)], e)
	}
	if probe := e.probe(); probe != nil {
		d.missing++
		d.origin.ask(d, e.place, false, probe)
	}
}

// receive takes the reply to the marker, or to the probe for the errand at index.
func (d *detour) receive(index int, reply []byte) {
	if index != partMarker && !d.errands[index].heedProbe(reply) {
		d.overtake(d.errands[index])
	}
	if d.missing--; d.missing > 0 {
		return
	}
	delete(d.origin.detours, d.client)
	if d.origin.failures != d.connection { // Nobody knows which of the later commands have run.
		for _, e := range d.errands {
			e.failure = d.origin.lastFailure
		}
	}
	d.giveUpAt = d.client.now() + d.origin.shard.pool.cluster.patience()
	d.goOn()
}

// goOn answers errands until one has to be sent or to wait.
func (d *detour) goOn() {
	for ; len(d.errands) > 0; d.errands = d.errands[1:] {
		e := d.errands[0]
		switch {
		case !e.refused():
			e.finish()
		case e.failure == nil && e.retry():
			return
		default:
			d.origin.failSteps(e.steps, e.failure)
		}
	}
}

// retry does what the latest refusal advises, or sets failure.
func (e *errand) retry() (underWay bool) {
	p, advice := e.origin.shard.pool, e.refusal.Advice
	target := p.served.layout.ShardAt(e.refusal.Address)
	if advice != cluster.Ask || target < 0 {
		p.cluster.doubt(e.refusal.Address)
	}
	switch {
	case target >= 0 && e.hops < maxHops:
		e.hops++
		e.send(p.shards[target], advice == cluster.Ask)
	case e.client.now() < e.giveUpAt:
		// A node outside the layout is not dialled on one reply's word.
		e.origin.loop.NewTimer(func() { e.send(e.owner(), false) }).Reset(e.pause)
		e.hops, e.pause = 0, min(2*e.pause, maxRetryPause)
	default:
		refused := slices.IndexFunc(e.steps, func(s step) bool { return resp.IsError(s.reply) })
		e.failure = fmt.Errorf("the cluster refused the command for %v, last with %.100q",
			p.cluster.patience(), bytes.TrimSpace(e.steps[refused].reply[1:]))
	}
	return e.failure == nil
}

func (e *errand) owner() *shard {
	if len(e.keys) == 0 { // Any node knows where to redirect it.
		return e.origin.shard.pool.anyShard()
	}
	return e.origin.shard.pool.owner(e.keys[0])
}

func (e *errand) send(to *shard, asking bool) {
	l := to.sharedLink(e.origin.lane)
	if slices.ContainsFunc(e.steps, func(s step) bool { return s.confirms }) {
		l = to.confirming.in(e.origin.lane, to, nil)
	}
	announce := func() { // ASKING holds for one command, or one transaction.
		if asking {
			l.ask(e, partMarker, false, []byte(encodedAsking))
			e.awaited++
		}
	}
	to.stats.Redirected++
	for _, cmd := range e.calls {
		e.client.prepareScript(l, cmd)
	}
	announce()
	for i, s := range e.steps {
		l.ask(e, i, s.writes, s.encoded)
		l.tail.confirms = s.confirms
		e.awaited++
	}
	if e.runsScript() {
		l.markScriptEnd()
	}
	if probe := e.probe(); probe != nil {
		announce()
		l.ask(e, partProbe, false, probe)
		e.awaited++
	}
}

func (e *errand) receive(part int, reply []byte) {
	switch part {
	case partMarker:
	case partProbe: // It comes last.
		e.heedProbe(reply)
	default:
		e.steps[part].reply = bytes.Clone(reply)
		if part == len(e.steps)-1 {
			e.refusal, _ = refusalAmong(e.steps)
		}
	}
	if e.awaited--; e.awaited > 0 {
		return
	}
	if !e.refused() && !isShardFailure(e.steps[len(e.steps)-1].reply) {
		e.giveUpAt = e.client.now() + e.origin.shard.pool.cluster.patience()
	}
	e.goOn()
}

// finish hands on the replies of a node that neither the client's tracking nor a
// hot key's lookout may have been watching.
func (e *errand) finish() {
	p := e.origin.shard.pool
	if hot := p.worker.hot; hot != nil && e.writes() {
		var written []*hotKey
		for _, view := range hot.views {
			if len(e.keys) == 0 || p.together(e.keys[0], []byte(view.Name)) {
				written = append(written, view.hotKey)
			}
		}
		beginWrites(written)
		endWrites(written)
	}
	e.origin.handSteps(e.steps)
	if t := e.client.tracker; t != nil {
		t.invalidate(nil)
	}
}
