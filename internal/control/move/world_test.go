package move_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"keyway/internal/control/move"
	"keyway/internal/control/state"
	"keyway/router"
)

// world is a fleet that moves one key from the shard "old" to the shard "new". The
// step function and the record are the real ones; the rest is a model of their drivers.
type world struct {
	random *rand.Rand
	// faultOdds is the chance that something which can go wrong does.
	faultOdds float64
	// skipped is an action that reports success and does nothing, or Stop for none.
	skipped move.Action
	// keepsZombies leaves a replaced controller its connections.
	keepsZombies bool
	// snapshotsOnly gives the shards no log, so that Flush cannot reach their disks.
	snapshotsOnly bool

	record state.Record
	// late holds changes that were reported as failed, and are still on their way.
	late        []state.Record
	shards      map[string]*shard
	proxies     []*proxy
	controllers []*controller

	// durable is the most writes that have ever been on the disk of the key's owner.
	acknowledged, durable int
	abortStored           bool
}

type shard struct {
	fence uint64
	// writes is how many of the key's writes it has, and synced how many a power loss would leave.
	writes, synced int
}

type proxy struct {
	applied          state.Record
	confirmed        uint64
	isMember, frozen bool
	linked           map[string]bool
	// sentTo is the shard that has yet to run a write.
	sentTo string
}

type controller struct {
	term                       uint64
	state                      move.State
	action                     move.Action
	fence                      uint64
	connected, copying, frozen bool
	swept                      []string
}

func newWorld(seed uint64, from, to *router.Placement) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), shards: map[string]*shard{"old": {writes: 1, synced: 1}, "new": {}}, acknowledged: 1}
	w.faultOdds = []float64{0.01, 0.05, 0.2}[seed%3]
	w.snapshotsOnly = seed%2 == 0
	w.record = state.Record{Serial: 1, Placement: from, Addresses: map[string]string{}, Job: &state.Job{
		Move: &state.Move{To: to, Sources: []string{"old"}, Targets: []string{"new"}},
	}}
	for range 3 {
		w.proxies = append(w.proxies, &proxy{applied: w.record, isMember: true, linked: map[string]bool{}})
	}
	w.elect()
	return w
}

func owner(r state.Record) string { return r.Placement.Shards()[r.Placement.Shard([]byte("key"))] }

func holds(r state.Record) bool { return r.Job != nil && r.Job.Phase == state.Holding }

func pick[T any](w *world, among ...T) T { return among[w.random.IntN(len(among))] }

func (w *world) fault() bool { return w.random.Float64() < w.faultOdds }

func (w *world) draft() state.Record {
	next := w.record.Clone()
	next.Serial++
	return next
}

// elect hands the job on, whether or not its controller is really dead.
func (w *world) elect() {
	if w.record.Job == nil {
		return
	}
	w.record = w.draft()
	move.Claim(&w.record, "another")
	c := &controller{term: w.record.Job.Term, fence: w.record.Fence}
	c.state, c.action = move.Resume(w.record.Job.Phase)
	w.controllers = append(w.controllers, c)
}

// tick lets one party take one step, and checks that the key's owner has all its writes.
func (w *world) tick() error {
	switch turn := w.random.IntN(10); {
	case turn < 6:
		w.runProxy(pick(w, w.proxies...))
	case turn < 9:
		w.runController(pick(w, w.controllers[max(0, len(w.controllers)-2):]...))
	case w.fault():
		w.disturb()
	case len(w.late) > 0:
		if w.late[0].Serial == w.record.Serial+1 { // The store compares and swaps.
			w.record = w.late[0]
		}
		w.late = w.late[1:]
	}
	if has := w.shards[owner(w.record)].writes; has != w.acknowledged {
		return fmt.Errorf("the owner has %d of %d writes", has, w.acknowledged)
	}
	if w.abortStored && owner(w.record) == "new" {
		return errors.New("the move was committed after its abort")
	}
	return w.survivesPowerLoss()
}

// survivesPowerLoss lets a disk catch up now and then, and looks at what is on them.
func (w *world) survivesPowerLoss() error {
	if s := w.shards[pick(w, "old", "new")]; w.random.IntN(50) == 0 {
		s.synced = s.writes
	}
	synced := w.shards[owner(w.record)].synced
	w.durable = max(w.durable, synced)
	switch {
	case synced == 0:
		return errors.New("a power loss would take the key from its owner")
	case synced < w.durable && !w.snapshotsOnly:
		return fmt.Errorf("the owner's log has %d of %d durable writes", synced, w.durable)
	case max(w.shards["old"].synced, w.shards["new"].synced) < w.durable:
		return errors.New("a durable write is on no disk any more")
	}
	return nil
}

func (w *world) disturb() {
	p, c := pick(w, w.proxies...), w.controllers[len(w.controllers)-1]
	switch w.random.IntN(12) {
	case 0, 1, 2:
		p.frozen = !p.frozen
	case 3, 4, 5:
		p.isMember = !p.isMember
	case 6:
		c.action, c.copying = move.Stop, false
		w.elect()
	case 7, 8:
		c.frozen = true
		w.elect()
	case 9, 10:
		w.thawControllers()
	case 11:
		if job := w.record.Job; job != nil && job.Phase != state.Sweeping {
			w.record = w.draft()
			w.record.Job.AbortAsked, w.abortStored = true, true
		}
	}
}

func (w *world) thawControllers() {
	for _, c := range w.controllers {
		c.frozen = false
	}
}

func (w *world) heal() {
	w.faultOdds = 0
	w.thawControllers()
	for _, p := range w.proxies {
		p.frozen, p.isMember = false, true
	}
}

func (w *world) runProxy(p *proxy) {
	switch step := w.random.IntN(4); {
	case step == 0 && p.sentTo != "": // The network does not freeze with the proxy.
		w.shards[p.sentTo].writes++
		w.acknowledged++
		p.sentTo = ""
	case p.frozen:
	case step == 1:
		p.applied = w.record
	case step == 2 && p.sentTo == "":
		p.confirmed = p.applied.Fence
	case step == 3 && p.sentTo == "" && !holds(p.applied):
		name := owner(p.applied)
		if p.linked[name] = p.linked[name] || w.shards[name].fence <= p.applied.Fence; p.linked[name] {
			p.sentTo = name
		}
	}
}

func (w *world) runController(c *controller) {
	if c.frozen || c.action == move.Stop {
		return
	}
	var event move.Event
	switch {
	case c.action.ChangesRecord():
		event = w.store(c)
	case c.action == move.Pause:
	case c.action == w.skipped && c.action != move.SecureSwept:
	case c.action == move.Await:
		if slices.ContainsFunc(w.proxies, func(p *proxy) bool { return p.isMember && p.confirmed < c.fence }) {
			if !w.fault() {
				return
			}
			event = move.Event{Result: move.Failed, Problem: "too slow"}
		}
	case !w.connect(c):
		event.Result = move.Deposed
	default:
		event = w.attempt(c)
	}
	c.state, c.action = move.Step(c.state, event)
}

func (w *world) store(c *controller) move.Event {
	next, change := w.draft(), move.Change{Term: c.term, Action: c.action, Swept: c.swept, Outcome: state.Outcome{Problem: c.state.Problem}}
	if move.Apply(&next, change) != nil {
		return move.Event{Result: move.Deposed}
	}
	if w.fault() {
		switch w.random.IntN(3) {
		case 0:
			w.record = next
		case 1:
			w.late = append(w.late, next)
		}
		return move.Event{Result: move.Failed, Problem: "no answer from the store"}
	}
	if w.record, c.fence = next, next.Fence; next.Job == nil {
		return move.Event{Result: move.Stored}
	}
	return move.Event{Result: move.Stored, Phase: next.Job.Phase}
}

func (w *world) connect(c *controller) bool {
	if !c.connected && w.record.Job != nil && w.record.Job.Term == c.term {
		for _, other := range w.controllers {
			if !w.keepsZombies {
				other.connected, other.copying = false, false
			}
		}
		c.connected = true
	}
	return c.connected
}

// attempt may report a failure after the action has had its effect.
func (w *world) attempt(c *controller) move.Event {
	failed := w.fault()
	if !failed || w.random.IntN(2) == 0 {
		if !w.perform(c) {
			return move.Event{Result: move.CopyLost, Problem: "there is no copy"}
		}
	}
	if !failed {
		return move.Event{}
	}
	result := pick(w, move.Failed, move.Failed, move.Failed, move.Interrupted, move.CopyLost, move.CopyLost, move.Refused)
	c.copying = c.copying && result != move.CopyLost
	return move.Event{Result: result, Problem: "a shard has failed"}
}

func (w *world) perform(c *controller) (ok bool) {
	source, target := w.shards["old"], w.shards["new"]
	switch c.action {
	case move.Copy:
		target.writes, c.copying = 0, true
	case move.CatchUp, move.Finish:
		if c.copying {
			target.writes = source.writes
		}
		return c.copying
	case move.Secure, move.Flush:
		if c.action == move.Secure || !w.snapshotsOnly {
			target.synced = target.writes
		}
	case move.SecureSwept:
		for _, name := range w.record.Strays {
			if s := w.shards[name]; s.writes == 0 {
				if c.swept = append(c.swept, name); w.skipped != move.SecureSwept {
					s.synced = 0
				}
			}
		}
	case move.Raise:
		source.fence, target.fence = max(source.fence, c.fence), max(target.fence, c.fence)
	case move.CutOff:
		for _, p := range w.proxies {
			if !p.isMember || p.confirmed < c.fence {
				clear(p.linked)
				p.sentTo = ""
			}
		}
	case move.Sweep:
		c.copying = false
		for _, name := range w.record.Strays {
			if name != owner(w.record) {
				w.shards[name].writes = 0
			}
		}
	}
	return true
}
