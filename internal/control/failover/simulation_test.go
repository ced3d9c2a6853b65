package failover_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"

	"keyway/conf"
	"keyway/internal/control/failover"
	"keyway/internal/control/state"
)

const (
	simulatedShard   = "a"
	stepsPerSchedule = 200
)

// flaw is a rule that a simulation breaks, to show that it would notice.
type flaw string

const (
	noFlaw           flaw = ""
	leavesAfter      flaw = "a replica leaves the set after the answer"
	joinsUnfenced    flaw = "a replica joins although a proxy does not know"
	joinsBehind      flaw = "a replica joins before it has caught up"
	answersOnOne     flaw = "a write is answered once one member has it"
	promotesAny      flaw = "a replica outside the set is promoted"
	forgetsRestart   flaw = "a replica stays in the set through a restart"
	keepsStaleWrites flaw = "a proxy keeps its writes through a change of the primary"
)

// simServer has a log of unique writes, whose length is its offset.
type simServer struct {
	address, runID, history, former, follows string
	branch                                   int
	log                                      []int
	away                                     bool
	joins                                    uint64
}

// simProxy answers by the record that it has applied, which may be any old one.
type simProxy struct {
	record state.Record
	// link is nil while it has no connection, and held are the writes sent on that.
	link *simServer
	held []int
}

// world is a shard with its proxies. The procedures of the control plane run as lists of steps,
// between any two of which anything else may happen, and which may be given up at any point.
type world struct {
	random  *rand.Rand
	flaw    flaw
	record  state.Record
	servers []*simServer
	proxies []*simProxy
	running [][]func() bool

	lastName     int
	acknowledged []int
	failovers    int
	violation    error
}

func newWorld(seed uint64, broken flaw) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), flaw: broken}
	w.record = state.Record{Version: 4, Addresses: map[string]string{simulatedShard: "s:0"}}
	for i := range 2 + w.random.IntN(3) {
		s := &simServer{address: fmt.Sprint("s:", i), runID: w.name(), history: "first"}
		if w.servers = append(w.servers, s); i > 0 {
			s.follows = "s:0"
			w.record.AddReplica(state.Server{Name: simulatedShard, Address: s.address})
		}
	}
	group, _ := w.survey().Reconcile()
	w.record.SetGroup(simulatedShard, group)
	for range w.random.IntN(2 * len(w.servers)) {
		for w.running = append(w.running, w.join()); len(w.running) > 0; {
			w.advance(0)
		}
	}
	for range 1 + w.random.IntN(3) {
		w.proxies = append(w.proxies, &simProxy{record: w.record})
	}
	return w
}

func (w *world) name() string {
	w.lastName++
	return strconv.Itoa(w.lastName)
}

func (w *world) server(address string) *simServer {
	if i := slices.IndexFunc(w.servers, func(s *simServer) bool { return s.address == address }); i >= 0 {
		return w.servers[i]
	}
	return nil
}

func (w *world) primary() *simServer { return w.server(w.record.Addresses[simulatedShard]) }

func (w *world) report(s *simServer) failover.Report {
	if s.away {
		return failover.Report{Problem: os.ErrDeadlineExceeded}
	}
	source := w.server(s.follows)
	return failover.Report{
		RunID: s.runID, Follows: s.follows, Linked: source != nil && source.history == s.history, Empty: len(s.log) == 0,
		Priority: int64(s.address[2]), History: s.history, Former: s.former, Offset: int64(len(s.log)), Branch: int64(s.branch),
	}
}

func (w *world) survey() failover.Survey {
	s := failover.Survey{Group: w.record.Clone().Groups[simulatedShard], Address: w.primary().address, Primary: w.report(w.primary())}
	for _, replica := range s.Replicas {
		s.Reports = append(s.Reports, w.report(w.server(replica.Address)))
	}
	return s
}

func (w *world) update(change func(*state.Record) error) bool {
	next := w.record.Clone()
	if next.Serial++; change(&next) != nil {
		return false
	}
	w.record = next
	return true
}

func pick[T any](w *world, from []T) T { return from[w.random.IntN(len(from))] }

func (w *world) step() {
	s, p := pick(w, w.servers), pick(w, w.proxies)
	switch n := w.random.IntN(100); {
	case n < 14:
		w.write(p)
	case n < 28:
		w.answer(p)
	case n < 46:
		w.replicate(s)
	case n < 52:
		w.apply(p)
	case n < 54:
		s.away = true
	case n < 60:
		s.away = false
	case n < 61:
		w.restart(s)
	case n < 68:
		w.running = append(w.running, w.join())
	case n < 70:
		w.running = append(w.running, w.leave(s.address))
	case n < 73:
		w.running = append(w.running, w.failOver())
	case n < 77:
		w.reconcile()
	case len(w.running) > 0:
		w.advance(w.random.IntN(len(w.running)))
	}
}

// advance takes one step of a procedure, or a few.
func (w *world) advance(i int) {
	for range 1 + w.random.IntN(4) {
		steps := w.running[i]
		if w.random.IntN(50) == 0 || !steps[0]() || len(steps) == 1 {
			w.running = slices.Delete(w.running, i, i+1)
			return
		}
		w.running[i] = steps[1:]
	}
}

// write reaches a primary even if that is away for everybody else.
func (w *world) write(p *simProxy) {
	if p.link == nil {
		s := w.server(p.record.Addresses[simulatedShard])
		if s.follows != "" || s.runID != p.record.Groups[simulatedShard].RunID || s.joins > p.record.Joins {
			return
		}
		p.link = s
	}
	w.lastName++
	p.link.log, p.held = append(p.link.log, w.lastName), append(p.held, w.lastName)
}

// answer also stands for a reply or a checkpoint that a frozen proxy reads late.
func (w *world) answer(p *simProxy) {
	if len(p.held) == 0 {
		return
	}
	awaited := p.record.Groups[simulatedShard].Awaited()
	lacking := slices.DeleteFunc(slices.Clone(awaited), func(a conf.Address) bool { return slices.Contains(w.server(a.Addr).log, p.held[0]) })
	switch {
	case len(lacking) == 0, w.flaw == answersOnOne && len(lacking) < len(awaited):
	case w.flaw == leavesAfter && p.record.Serial == w.record.Serial:
		for _, late := range lacking {
			w.running = append(w.running, w.leave(late.Addr))
		}
	default:
		return
	}
	w.acknowledged, p.held = append(w.acknowledged, p.held[0]), p.held[1:]
	w.check()
}

func (w *world) apply(p *simProxy) {
	if p.record.Groups[simulatedShard].Promotion != w.record.Groups[simulatedShard].Promotion {
		if p.link = nil; w.flaw != keepsStaleWrites {
			p.held = nil
		}
	}
	p.record = w.record
}

func (w *world) closeLinks(s *simServer, matches func(*simProxy) bool) {
	for _, p := range w.proxies {
		if p.link == s && matches(p) {
			p.link, p.held = nil, nil
		}
	}
}

func everyProxy(*simProxy) bool { return true }

// replicate brings some writes, or a full copy.
func (w *world) replicate(s *simServer) {
	source := w.server(s.follows)
	if source == nil || source.follows != "" {
		return
	}
	length := len(source.log)
	if len(s.log) < length && slices.Equal(s.log, source.log[:len(s.log)]) && w.random.IntN(2) == 0 {
		length = len(s.log) + 1
	}
	s.log, s.history, s.former, s.branch = slices.Clone(source.log[:length]), source.history, source.former, source.branch
	s.joins = source.joins
}

// restart has a replica come back from an old file. A primary that loses its files is outside the promise.
func (w *world) restart(s *simServer) {
	if s.follows == "" {
		return
	}
	if s.log = s.log[:w.random.IntN(len(s.log)+1)]; w.flaw != forgetsRestart {
		s.runID = w.name()
	}
	s.branch = min(s.branch, len(s.log))
}

func (w *world) reconcile() {
	s := w.survey()
	if s.Health() != failover.Healthy {
		return
	}
	group, misdirected := s.Reconcile()
	if len(misdirected) > 0 || !failover.Same(group, s.Group) {
		w.update(func(r *state.Record) error { return s.Claim(r, simulatedShard, group) })
	}
	for _, i := range misdirected {
		replica := w.server(s.Replicas[i].Address)
		replica.follows = s.Address
		w.closeLinks(replica, everyProxy)
	}
}

func (w *world) leave(address string) []func() bool {
	s := w.survey()
	return []func() bool{func() bool {
		return w.update(func(r *state.Record) error { return s.Leave(r, address, state.Event{Shard: simulatedShard}) })
	}}
}

func (w *world) join() []func() bool {
	s, primary := w.survey(), w.primary()
	i := w.random.IntN(len(s.Replicas))
	var joining state.Replica
	var checkpoint []int
	return []func() bool{
		func() bool {
			begun := s.Replicas[i].Sync != state.InSync && s.MayJoin(i, s.Primary) &&
				w.update(func(r *state.Record) error { return s.BeginJoin(r, simulatedShard, []int{i}, primary.joins) })
			joining = w.record.Groups[simulatedShard].Replicas[i]
			return begun
		},
		func() bool {
			if w.flaw != joinsUnfenced {
				primary.joins = max(primary.joins, joining.Join)
				w.closeLinks(primary, func(p *simProxy) bool { return p.record.Joins < joining.Join })
			}
			checkpoint = slices.Clone(primary.log)
			return true
		},
		func() bool {
			replica := w.server(joining.Address)
			if w.flaw != joinsBehind && w.random.IntN(2) == 0 {
				w.replicate(replica)
			}
			caughtUp := replica.joins >= primary.joins && len(replica.log) >= len(checkpoint) && slices.Equal(replica.log[:len(checkpoint)], checkpoint)
			return caughtUp || w.flaw == joinsBehind
		},
		func() bool {
			return w.update(func(r *state.Record) error { return s.CompleteJoin(r, simulatedShard, joining) })
		},
	}
}

// failOver may be mistaken about the primary, which then goes on serving the proxies that do not know.
func (w *world) failOver() []func() bool {
	s := w.survey()
	s.Primary = failover.Report{Problem: errors.New("silent")}
	ack := conf.WriteAck{Mode: conf.AckInSync}
	if w.flaw == promotesAny {
		ack.Mode = conf.AckPrimary
	}
	inTerm := func() bool { return w.record.Groups[simulatedShard].Term == s.Term }
	var candidate int
	var promoted failover.Report
	return []func() bool{
		func() bool {
			_, err := s.Choose(ack)
			claimed := err == nil && w.update(func(r *state.Record) error { return s.Claim(r, simulatedShard, s.Group) })
			s.Term = w.record.Serial
			return claimed
		},
		func() bool {
			for i, replica := range s.Replicas {
				server := w.server(replica.Address)
				if inTerm() && !server.away && server.follows != "" {
					server.follows = "nowhere"
				}
				s.Reports[i] = w.report(server)
			}
			var err error
			candidate, err = s.Choose(ack)
			return err == nil
		},
		func() bool {
			server := w.server(s.Replicas[candidate].Address)
			if inTerm() && server.follows != "" {
				server.follows, server.former, server.branch, server.history = "", server.history, len(server.log), w.name()
			}
			promoted = w.report(server)
			return inTerm() && promoted.Answered() && s.StillIs(candidate, promoted)
		},
		func() bool {
			stored := w.update(func(r *state.Record) error {
				_, err := s.StorePrimary(r, candidate, promoted, state.Event{Kind: state.Failover, Shard: simulatedShard})
				return err
			})
			if stored {
				w.failovers++
				w.check()
			}
			return stored
		},
	}
}

// check holds the record's primary to every write that was ever acknowledged.
func (w *world) check() {
	log := w.primary().log
	for _, write := range w.acknowledged {
		if !slices.Contains(log, write) {
			w.violation = fmt.Errorf("the primary %s lacks the acknowledged write %d", w.primary().address, write)
		}
	}
}

func simulate(seed uint64, broken flaw) *world {
	w := newWorld(seed, broken)
	for step := 0; step < stepsPerSchedule && w.violation == nil; step++ {
		w.step()
	}
	return w
}

// KEYWAY_SCHEDULES sets their number.
func TestNoScheduleLosesAnAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	schedules, err := strconv.Atoi(cmp.Or(os.Getenv("KEYWAY_SCHEDULES"), "5000"))
	if err != nil {
		t.Fatal(err)
	}
	var failovers, writes int
	for seed := range uint64(schedules) {
		w := simulate(seed, noFlaw)
		if w.violation != nil {
			t.Fatalf("seed %d: %v", seed, w.violation)
		}
		failovers, writes = failovers+w.failovers, writes+len(w.acknowledged)
	}
	t.Logf("%d failovers and %d acknowledged writes", failovers, writes)
	if failovers < schedules/4 || writes < 5*schedules {
		t.Error("that is too few to show anything")
	}
}

func TestEachRuleOfTheInSyncSetIsNeeded(t *testing.T) {
	t.Parallel()
	const maxSchedules = 50_000
	for _, broken := range []flaw{leavesAfter, joinsUnfenced, joinsBehind, answersOnOne, promotesAny, forgetsRestart, keepsStaleWrites} {
		seed := uint64(0)
		for seed < maxSchedules && simulate(seed, broken).violation == nil {
			seed++
		}
		if t.Logf("%s: seed %d", broken, seed); seed == maxSchedules {
			t.Errorf("no write is lost if %s", broken)
		}
	}
}
