package link_test

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"keyway/conf"
	"keyway/internal/eventloop"
	"keyway/internal/testkit"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/stats"
)

const (
	maxKeyBytes = 40 // but for the padding
	unlimited   = math.MaxInt32
)

// setting is what becomes of the units after a cut.
type setting struct{ failsOver, redirects bool }

// work is one unit of a scenario.
type work struct {
	key       string
	cmd       *call.Call
	client    int
	confirmed bool
	unparsed  bool // sent as a fan-out sends its parts
}

// scenario has every kind of unit, in an order, from clients and with keys that the seed decides.
func scenario(seed uint64) (units []work) {
	random := rand.New(rand.NewPCG(seed, 0))
	kinds := strings.Fields("read read write part-read part-write script script-write transaction selecting-transaction script-transaction confirmed")
	for n, index := range random.Perm(len(kinds)) {
		kind := kinds[index]
		w := work{key: fmt.Sprint([]string{"", "moved-"}[random.IntN(2)], kind, n), client: random.IntN(3)}
		w.confirmed, w.unparsed = kind == "confirmed", strings.HasPrefix(kind, "part")
		write, script := call.New("INCR", w.key), call.New("EVALSHA", "digest", "1", w.key)
		w.cmd = map[string]*call.Call{
			"read": call.New("GET", w.key), "write": write, "confirmed": write,
			"part-read": call.New("MGET", w.key), "part-write": call.New("MSET", w.key, "v"),
			"script": call.New("EVAL_RO", "source", "1", w.key), "script-write": script,
			"transaction": call.Transaction(write), "script-transaction": call.Transaction(script),
			"selecting-transaction": call.Transaction(call.New("SELECT", "1"), write),
		}[kind]
		units = append(units, w)
	}
	return units
}

// cut ends a run's first connection after so many bytes of replies, or else of requests.
type cut struct{ replyBytes, requestBytes int }

// simulation drives a real link, on a real loop, over socket pairs to model servers.
type simulation struct {
	setting
	t    *testing.T
	loop *link.Loop
	// capacity is how many bytes a socket takes while nobody reads.
	capacity int
}

func newSimulation(t *testing.T, in setting) *simulation {
	loop, err := eventloop.New(testkit.IODriver(t))
	if err != nil {
		t.Fatal(err)
	}
	s := &simulation{setting: in, t: t, loop: &link.Loop{Loop: loop, Background: new(sync.WaitGroup), Lifetime: t.Context(), Secret: "s"}}
	var running sync.WaitGroup
	running.Go(func() { _ = loop.Run() }) // Without a loop, every run would hang.
	t.Cleanup(func() {
		loop.Stop()
		running.Wait()
	})
	ours, theirs := s.socketPair()
	defer ours.Close()
	defer theirs.Close()
	raw, _ := ours.SyscallConn()
	if err := raw.Control(func(fd uintptr) { s.capacity, _ = syscall.Write(int(fd), make([]byte, 1<<20)) }); err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *simulation) socketPair() (ours, theirs *net.UnixConn) {
	syscall.ForkLock.RLock() // No server that another test starts may inherit them.
	defer syscall.ForkLock.RUnlock()
	descriptors, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	var conns [2]*net.UnixConn
	for i := 0; i < len(conns) && err == nil; i++ {
		file := os.NewFile(uintptr(descriptors[i]), "pair")
		var conn net.Conn
		conn, err = net.FileConn(file)
		conns[i], _ = conn.(*net.UnixConn)
		file.Close()
	}
	if err != nil || conns[0].SetWriteBuffer(4<<10) != nil {
		panic(fmt.Sprint("no socket pair: ", err))
	}
	return conns[0], conns[1]
}

func (s *simulation) onLoop(work func()) {
	done := make(chan struct{})
	s.loop.Post(func() { work(); close(done) })
	<-done
}

// await looks on the loop, a round at a time.
func (s *simulation) await(condition func() bool) {
	for holds, deadline := false, time.Now().Add(testkit.Patience); !holds; s.onLoop(func() { holds = condition() }) {
		if time.Now().After(deadline) {
			s.t.Fatal("the link is stuck")
		}
	}
}

// owner is a shard as a link needs it. Only its dials matter here.
type owner struct {
	link.Owner
	dial func() ([]eventloop.Socket, error)
}

func (o owner) PrepareDial(link.Options) link.Attempt {
	return link.Attempt{Dial: func(context.Context, func()) ([]eventloop.Socket, error) { return o.dial() }}
}
func (owner) HeldSince(time.Duration) bool         { return false }
func (owner) Failed(*link.Replica, error)          {}
func (owner) AddressOf(*link.Replica) conf.Address { return conf.Address{} }
func (owner) Recovered()                           {}

// run is one scenario under one cut.
type run struct {
	*simulation
	ledger
	servers sync.WaitGroup
	// other is the node that redirected units go to.
	other   *link.Group
	replies map[string][]outcome.Reply
}

// newGroup has serve run each of the group's connections.
func (r *run) newGroup(serve func(*server)) *link.Group {
	dial := func() ([]eventloop.Socket, error) {
		ours, theirs := r.socketPair()
		r.servers.Go(func() { serve(&server{ledger: &r.ledger, conn: theirs}) })
		socket, err := eventloop.Detach(ours)
		return []eventloop.Socket{socket}, err
	}
	return &link.Group{Loop: r.loop, Owner: owner{dial: dial}, PoolStats: new(stats.Pool), FailsOver: r.failsOver, InCluster: r.redirects}
}

func (r *run) Prepare(cmd *call.Call) (source string) {
	if call.Has(cmd.Spec, call.ByDigest) {
		return "source"
	}
	return ""
}

func (r *run) Intercept(l *link.Link, u *link.Unit, reply outcome.Reply) bool {
	redirected := reply.Failure.Redirect() != nil
	if redirected {
		from := &link.Sender{Asking: true, Confirms: u.Confirms(), Scripts: r}
		r.other.Shared(link.Default).Send(from, link.ReceiverFunc(func(reply outcome.Reply) { l.Hand(u, reply) }), 0, l.CallOf(u))
	}
	return redirected
}

func (r *run) send(l *link.Link, from *link.Sender, w work) {
	to := link.ReceiverFunc(func(reply outcome.Reply) {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		if r.replies[w.key] = append(r.replies[w.key], reply.Clone()); w.confirmed && reply.Failure == nil && !r.replicated[w.key] {
			r.fault("%s was answered before a replica had it", w.key)
		}
	})
	if from.Confirms = w.confirmed; w.unparsed {
		l.SendEncoded(from, to, 0, w.cmd.Spec, w.cmd.Encoded)
	} else {
		l.Send(from, to, 0, w.cmd)
	}
}

// play returns the run, and the counters of its first group.
func (s *simulation) play(units []work, at cut) (*run, stats.Shard) {
	r := &run{simulation: s, replies: map[string][]outcome.Reply{}, ledger: ledger{runs: map[string]int{}, replicated: map[string]bool{}}}
	var dialed atomic.Bool
	firstConn, resume := make(chan *net.UnixConn, 1), make(chan struct{})
	group := r.newGroup(func(server *server) {
		switch server.refuses = s.redirects; {
		case dialed.Swap(true):
			server.serve(unlimited, unlimited, nil)
		case at.requestBytes == 0:
			server.serve(at.replyBytes, unlimited, nil)
		default:
			firstConn <- server.conn
			server.serve(unlimited, 2, resume)
		}
	})
	r.other = r.newGroup(func(server *server) {
		server.imports = true
		server.serve(unlimited, unlimited, nil)
	})
	senders := make([]link.Sender, 4)
	for i := range senders {
		senders[i] = link.Sender{Scripts: r, Redirector: r}
	}
	var l *link.Link
	s.onLoop(func() { l = group.Shared(link.Default) })
	counters := func() (total stats.Shard) { group.AddStats(&total); return total }

	if at.requestBytes > 0 {
		// Once it trusts MULTI, the link writes all at once. Padding leaves the socket room for just the bytes before the cut.
		s.onLoop(func() { l.Send(nil, link.ReceiverFunc(func(outcome.Reply) {}), 0, call.Transaction()) })
		s.await(func() bool { return l.Waiting() == 0 })
		padding := strings.Repeat("-", s.capacity-at.requestBytes-len("*2\r\n$3\r\nGET\r\n$1000\r\n\r\n"))
		units = append([]work{{key: padding[:maxKeyBytes], cmd: call.New("GET", padding), client: 3}}, units...)
	}
	s.onLoop(func() {
		for _, w := range units {
			r.send(l, &senders[w.client], w)
		}
	})
	if at.requestBytes > 0 {
		s.await(func() bool { return counters().UnsentBytes < counters().WaitingBytes })
		_ = (<-firstConn).CloseWrite() // The wait below would show a failure.
		s.await(func() bool { return l.Connection() > 0 })
		close(resume)
	}
	s.await(func() bool { return len(r.replies) == len(units) })
	var total stats.Shard
	s.onLoop(func() {
		total = counters()
		group.Retire()
		r.other.Retire()
	})
	s.loop.Background.Wait() // A dial that has been given up may still start a server.
	r.servers.Wait()
	r.judge(units)
	return r, total
}

// judge runs once the servers have run all that they were ever sent.
func (r *run) judge(units []work) {
	for _, w := range units {
		replies, runs := r.replies[w.key], r.runs[w.key]
		switch reply := replies[0]; {
		case len(replies) > 1:
			r.fault("%s has %d replies", w.key, len(replies))
		case w.cmd.Writes() && runs > 1:
			r.fault("%s ran %d times", w.key, runs)
		case reply.Failure == nil && !bytes.Contains(reply.Raw, []byte("<"+w.key+">")):
			r.fault("%s got %q, which is not its reply", w.key, reply.Raw)
		case reply.Failure != nil && w.cmd.Writes() && reply.Failure.MayHaveApplied() != (runs == 1) && (runs == 1 || !r.redirects):
			r.fault("%s ran %d times, and got %q", w.key, runs, reply.Raw)
		}
	}
}

func TestALinkKeepsItsPromisesWhereverItIsCut(t *testing.T) {
	t.Parallel()
	for seed, in := range []setting{{}, {failsOver: true}, {failsOver: true, redirects: true}} {
		t.Run(fmt.Sprintf("seed %d, %+v", seed, in), func(t *testing.T) {
			t.Parallel()
			s, units := newSimulation(t, in), scenario(uint64(seed))
			_, whole := s.play(units, cut{replyBytes: unlimited})
			var cuts []cut
			for size := range int(whole.RequestBytes) {
				cuts = append(cuts, cut{requestBytes: size + 1})
			}
			for size := range int(whole.ReplyBytes) + 3*len("+forged\r\n") {
				cuts = append(cuts, cut{replyBytes: size})
			}
			effects, resumed := map[outcome.Effect]int{}, uint64(0)
			for _, at := range cuts {
				r, counters := s.play(units, at)
				if len(r.faults) > 0 {
					t.Fatalf("cut at %+v: %s", at, strings.Join(r.faults, "; "))
				}
				resumed += counters.Resumed
				for _, replies := range r.replies {
					if failure := replies[0].Failure; failure != nil {
						effects[failure.Effect]++
					}
				}
			}
			// A write that was not sent goes on after a failover, and otherwise fails.
			if effects[outcome.MaybeApplied] == 0 || (effects[outcome.NotApplied] == 0) != in.failsOver || (resumed > 0) != in.failsOver {
				t.Errorf("%d cuts gave the effects %v, and %d commands were sent again", len(cuts), effects, resumed)
			}
		})
	}
}

func TestTheSimulationNoticesAScriptWithoutItsMarker(t *testing.T) {
	t.Parallel()
	disguised := call.Decode(call.Get, call.New("EVAL_RO", "source", "1", "script").Encoded)
	units := []work{{key: "script", cmd: disguised}, {key: "read", cmd: call.New("GET", "read"), client: 1}}
	r, _ := newSimulation(t, setting{}).play(units, cut{replyBytes: unlimited})
	if want := `read got "+forged\r\n", which is not its reply`; !slices.Contains(r.faults, want) {
		t.Errorf("the faults are %q, want %q", r.faults, want)
	}
}
