package claim_test

import (
	"cmp"
	"fmt"
	"iter"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
)

// The simulation drives the real claim.Node, claim.Queue and package ledger. Around them it models
// what packages gate and commit and the control plane do, as processes that a seed interleaves.

const (
	// Faults strike during the first chaosSteps. What has not ended by maxSteps starves.
	chaosSteps, maxSteps = 1200, 60_000
	faultEvery           = 45
	commitFaultEvery     = 10
	maxProxies           = 4
)

// mutation is a mechanism that the model leaves out, to show that the checks notice.
type mutation string

const (
	intact         mutation = ""
	noDrain        mutation = "the drain"
	noMark         mutation = "the mark"
	noFence        mutation = "the fence"
	noTurns        mutation = "the turns"
	noKill         mutation = "the end of lost writes"
	noRecoveryKill mutation = "the end of earlier recoveries"
	noGrantView    mutation = "the unsettled shards as of the grant"
	noUnsettled    mutation = "the refusal of unsettled shards"
)

type world struct {
	*rand.Rand
	without   mutation
	now       int
	processes []*process
	failure   string
	// recoveryLossEvery says how rarely a recovery loses its connection, by whether it writes.
	recoveryLossEvery map[bool]int

	shards  [shardCount]shard
	proxies []*proxy
	// dead have been evicted, and shut out of every shard that was there.
	dead    []*proxy
	history history
}

// process is a coroutine. Each wait is a point at which anything else may happen.
type process struct {
	owner *proxy // or nil for the network, a shard and etcd
	// awaited means that the schedule is not over before it is.
	awaited bool
	ready   func() bool
	suspend func(struct{}) bool
	resume  func() (struct{}, bool)
	stop    func()
}

type stopped struct{}

func always() bool { return true }

func (p *process) until(ready func() bool) {
	if p.ready = ready; !p.suspend(struct{}{}) {
		panic(stopped{})
	}
}

func (w *world) spawn(owner *proxy, body func(*process)) *process {
	p := &process{owner: owner, ready: always}
	p.resume, p.stop = iter.Pull(func(suspend func(struct{}) bool) {
		defer func() {
			if cause := recover(); cause != nil && cause != (stopped{}) {
				panic(cause)
			}
		}()
		p.suspend = suspend
		body(p)
	})
	w.processes = append(w.processes, p)
	return p
}

// later runs something after a while, or as soon as the faults are over.
func (w *world) later(steps int, do func()) {
	due := w.now + w.IntN(steps)
	w.spawn(nil, func(p *process) {
		p.until(func() bool { return w.hasCome(due) })
		do()
	}).awaited = true
}

func (w *world) hasCome(step int) bool { return w.now >= min(step, chaosSteps) }

func (w *world) failf(format string, args ...any) {
	w.failure = cmp.Or(w.failure, fmt.Sprintf(format, args...))
}

// step lets one process go on, and reports whether any could.
func (w *world) step() bool {
	count := len(w.processes)
	for try := range count + 8 {
		index := try - 8
		if index < 0 {
			index = w.IntN(count)
		}
		if try == 8 {
			w.Shuffle(count, func(i, j int) { w.processes[i], w.processes[j] = w.processes[j], w.processes[i] })
		}
		if p := w.processes[index]; (p.owner == nil || p.owner.runs()) && p.ready() {
			if _, goesOn := p.resume(); !goesOn {
				w.processes = slices.Delete(w.processes, index, index+1)
			}
			return true
		}
	}
	return false
}

// unfinished counts the processes that must end.
func (w *world) unfinished() (count int) {
	for _, p := range w.processes {
		if p.awaited && (p.owner == nil || !p.owner.evicted) {
			count++
		}
	}
	return count
}

func (w *world) live() []*proxy {
	return slices.DeleteFunc(slices.Clone(w.proxies), func(p *proxy) bool { return p.evicted || p.crashed })
}

func pick[T any](w *world, from []T) T { return from[w.IntN(len(from))] }

func (w *world) strike() {
	live := w.live()
	p := pick(w, live)
	switch w.IntN(12) {
	case 0:
		p.crashed = true
		w.later(60, func() { w.evict(p) })
	case 1:
		p.thawsAt = w.now + w.IntN(200)
	case 2: // It is taken for dead, and goes on for a while without knowing.
		p.thawsAt = w.now + w.IntN(200)
		w.evict(p)
		w.later(600, func() { p.crashed = true })
	case 3:
		if len(live) < maxProxies {
			w.join()
		}
	case 4:
		w.disconnect(p, pick(w, live))
	case 5:
		other := pick(w, live)
		p.step(func() { p.node.SetSilent(other.name, true) })
		w.later(60, func() { p.step(func() { p.node.SetSilent(other.name, false) }) })
	case 6:
		s := &w.shards[w.IntN(shardCount)]
		s.goAway()
		w.later(400, func() { s.away-- })
	default:
		w.giveUpConnection()
	}
	if len(w.live()) == 0 {
		w.join()
	}
}

// strikeInCommit follows a part's being applied, where chance alone would seldom end a proxy.
func (w *world) strikeInCommit(p *proxy) {
	if w.now >= chaosSteps || p.crashed || p.evicted || w.IntN(commitFaultEvery) > 0 {
		return
	}
	p.crashed = true
	w.evict(p)
	for len(w.live()) < 2 {
		w.join()
	}
}

// press has two clients claim one key over and over, until a command and a claim that need it too have had their turn.
func (w *world) press() {
	anyLoop := func() *loop { return pick(w, pick(w, w.live()).loops) }
	waiting := 2
	for range 2 {
		l := anyLoop()
		l.client(func(p *process) {
			for waiting > 0 {
				l.transact(p, []keySet{0b11})
			}
		})
	}
	plain, wide := anyLoop(), anyLoop()
	plain.client(func(p *process) {
		for range 3 {
			plain.command(p, 0b1, true)
		}
		waiting--
	})
	wide.client(func(p *process) { wide.transact(p, []keySet{allKeys}); waiting-- })
}

// simulate returns what went wrong in one schedule, or nothing.
func simulate(seed uint64, without mutation) (w *world) {
	w = &world{Rand: rand.New(rand.NewPCG(seed, 0)), without: without} //nolint:gosec // It must repeat.
	w.recoveryLossEvery = map[bool]int{false: 4 << w.IntN(4), true: 2 << w.IntN(3)}
	defer func() {
		for _, p := range w.processes {
			p.stop()
		}
	}()
	for range 1 + w.IntN(3) {
		w.join()
	}
	for ; w.now < chaosSteps && w.failure == ""; w.now++ {
		if w.step(); w.IntN(faultEvery) == 0 {
			w.strike()
		}
	}
	w.settle()
	if seed%4 == 0 {
		w.press()
		w.settle()
	}
	w.history.checkWhole(w)
	for _, p := range w.live() {
		for _, l := range p.loops {
			if len(l.queue.Claims())+len(l.unsettled) > 0 {
				w.failf("%s is left with claims or unsettled shards", p.name)
			}
		}
	}
	return w
}

func (w *world) settle() {
	for ; w.failure == "" && w.step(); w.now++ {
		if w.now == maxSteps {
			w.failf("starvation: %d processes have not ended", w.unfinished())
		}
	}
	if count := w.unfinished(); count > 0 {
		w.failf("deadlock: %d processes cannot go on", count)
	}
}

// KEYWAY_SCHEDULES sets their number.
func TestClaimsAndRecoveryUnderEverySchedule(t *testing.T) {
	t.Parallel()
	usual := "2000"
	if testing.Short() {
		usual = "100"
	}
	schedules, err := strconv.ParseUint(cmp.Or(os.Getenv("KEYWAY_SCHEDULES"), usual), 10, 64)
	if err != nil {
		t.Fatal(err)
	}
	var committed, recovered int
	for seed := range schedules {
		w := simulate(seed, intact)
		if w.failure != "" {
			t.Fatalf("seed %d, step %d: %s", seed, w.now, w.failure)
		}
		committed, recovered = committed+w.history.committed, recovered+w.history.recovered
	}
	if t.Logf("%d transactions committed, %d of them recovered", committed, recovered); recovered < int(schedules)/10 {
		t.Error("too few schedules come to a recovery")
	}
}

func TestTheSimulationFailsWithoutEachMechanism(t *testing.T) {
	t.Parallel()
	mutations := []mutation{noDrain, noMark, noFence}
	if !testing.Short() {
		mutations = append(mutations, noTurns, noKill, noRecoveryKill, noUnsettled, noGrantView)
	}
	for _, without := range mutations {
		seed, failure := uint64(0), ""
		for ; failure == ""; seed++ {
			if failure = simulate(seed, without).failure; seed == 2000 {
				t.Fatalf("nothing fails without %s", without)
			}
		}
		t.Logf("without %s, seed %d: %s", without, seed-1, failure)
	}
}
