package test

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/internal/testkit"
)

// crashPoint is where the relays stop a proxy's transaction.
type crashPoint struct {
	name string
	// round counts the records that each shard is sent: an intent, a mark, and the same again for a second step.
	round int
	// first is what becomes of that round on one shard, and others on the rest.
	first, others testkit.Verdict
	// inSteps has the transaction rename a key that it has just set.
	inSteps bool
	// committed says that the transaction must be completed. Otherwise it must be dropped.
	committed bool
	// call, unless it is 0, makes it a script. It is stopped at its call with that number, whose request gets first.
	call int
}

const (
	sent       = testkit.Pass
	unsent     = testkit.WithholdRequests
	unanswered = testkit.WithholdReplies
)

var (
	onePartApplied            = crashPoint{name: "one part applied", round: 2, first: sent, others: unsent, committed: true}
	onePartOfFirstStepApplied = crashPoint{name: "one part of the first step applied", round: 2, first: sent, others: unsent, inSteps: true, committed: true}
)

// crashPoints begin with the one that every run has.
var crashPoints = []crashPoint{
	onePartApplied,
	{name: "the claim granted", round: 1, first: unsent, others: unsent},
	{name: "one intent stored", round: 1, first: sent, others: unsent},
	{name: "all intents stored, and their replies on the way", round: 1, first: unanswered, others: unanswered},
	{name: "all intents stored, and the parts on the way", round: 2, first: unsent, others: unsent},
	{name: "all parts applied, and the claim held", round: 2, first: unanswered, others: unanswered, committed: true},
	onePartOfFirstStepApplied,
	{name: "the first step applied", round: 3, first: unsent, others: unsent, inSteps: true, committed: true},
	{name: "one intent of the second step stored", round: 3, first: sent, others: unsent, inSteps: true, committed: true},
	{name: "one part of the second step applied", round: 4, first: sent, others: unsent, inSteps: true, committed: true},
}

// atEachPoint returns a round for each crash point.
func atEachPoint(round func(crashPoint)) (rounds []func()) {
	for _, point := range crashPoints {
		rounds = append(rounds, func() { round(point) })
	}
	return rounds
}

// What requests on a link hold.
var (
	recordText     = regexp.MustCompile(`--\{"version".*`)
	connectionName = regexp.MustCompile(`keyway:\S+`)
)

const markText, evictionText, recoveryName = `"applied":true`, "evicted_", "/recovery"

// proxyOf returns the id of the proxy that has opened a connection, or "".
func proxyOf(greeting []byte) string {
	id, _ := fence.ProxyOf(string(connectionName.Find(greeting)))
	return id
}

// intercept is [testkit.Relay.Intercept] for every server.
func (p *atomicPool) intercept(judge func(server host, greeting, requests []byte) testkit.Verdict) (release func()) {
	var releases []func()
	for _, server := range p.hosts {
		releases = append(releases, server.network.Intercept(func(greeting, requests []byte) testkit.Verdict { return judge(server, greeting, requests) }))
	}
	return func() {
		for _, release := range releases {
			release()
		}
	}
}

// catchFirst gives a verdict on the first requests that hold a text, among those on the connections whose name holds another.
// await returns the id of the proxy that has sent them.
func (p *atomicPool) catchFirst(name, text string, verdict testkit.Verdict) (await func() string, release func()) {
	var sender atomic.Pointer[string]
	release = p.intercept(func(_ host, greeting, requests []byte) testkit.Verdict {
		if id := proxyOf(greeting); bytes.Contains(connectionName.Find(greeting), []byte(name)) && bytes.Contains(requests, []byte(text)) && sender.CompareAndSwap(nil, &id) {
			return verdict
		}
		return sent
	})
	return func() string {
		p.t.Helper()
		p.await(fmt.Sprintf("a link named %q carries %q", name, text), func() bool { return sender.Load() != nil })
		return *sender.Load()
	}, release
}

// idOf returns the one that a proxy's present process has on the shards.
func (p *atomicPool) idOf(k *keyway) string {
	const key = "whose link is this"
	await, release := p.catchFirst("", key, sent)
	defer release()
	p.insist(k, "GET", key)
	return await()
}

// stopped is a transaction that has been stopped at a crash point. It makes a transfer, pushes a job, is part of
// the history, and increments a key of its own on each shard.
type stopped struct {
	crashPoint
	pool      *atomicPool
	witnesses []string
	// draft is renamed to final, if it goes in steps.
	draft, final string
	// told gets what its client hears.
	told chan outcome
	// release lets through what the relays have kept back.
	release func()
}

// stopAt returns once a transaction through a proxy has got as far as a crash point. That proxy's other clients must be paused.
func (p *atomicPool) stopAt(point crashPoint, k *keyway) *stopped {
	p.t.Helper()
	p.stops++
	s, id := &stopped{crashPoint: point, pool: p, told: make(chan outcome, 1)}, p.idOf(k)
	primaries := p.primaries(k)
	for _, primary := range primaries {
		s.witnesses = append(s.witnesses, keyOn(k, primary, fmt.Sprint("witness:", p.stops)))
	}
	s.draft, s.final = keyOn(k, primaries[0], fmt.Sprint("draft:", p.stops)), keyOn(k, primaries[1], fmt.Sprint("final:", p.stops))
	if point.call > 0 {
		s.stopScript(k, id)
		return s
	}
	verdictFor := func(server host) testkit.Verdict {
		if server == primaries[0] {
			return point.first
		}
		return point.others
	}

	var mutex sync.Mutex
	records := map[host][]string{}
	s.release = p.intercept(func(server host, greeting, requests []byte) testkit.Verdict {
		record := recordText.Find(requests)
		if record == nil || proxyOf(greeting) != id {
			return sent
		}
		mutex.Lock()
		defer mutex.Unlock()
		if records[server] = append(records[server], string(record)); len(records[server]) < point.round {
			return sent
		}
		return verdictFor(server)
	})
	s.send(p.load.newClient(k, p.random.Uint64()))
	for _, primary := range primaries {
		var record string
		p.await("the transaction gets as far as "+point.name, func() bool {
			mutex.Lock()
			defer mutex.Unlock()
			if len(records[primary]) >= point.round {
				record = records[primary][point.round-1]
			}
			return record != ""
		})
		p.await("the shard has its record", func() bool { return verdictFor(primary) == unsent || strings.Contains(recordsOn(primary), record) })
	}
	return s
}

func keyOn(k *keyway, primary host, prefix string) string {
	for n := 0; ; n++ {
		if key := fmt.Sprint(prefix, ":", n); k.locateKey(key).Address == primary.network.Addr {
			return key
		}
	}
}

// recordsOn returns the text of the transactions' records that a server holds, and the names of the entries of scripts.
func recordsOn(server host) (text string) {
	c := testkit.Dial(server.t, server.Addr)
	defer c.Close()
	for _, library := range c.Do("FUNCTION", "LIST", "WITHCODE", "LIBRARYNAME", fence.TransactionPrefix+"*").Elements {
		code, _ := library.Field("library_code")
		text += code.String()
	}
	return text + string(bytes.TrimPrefix(c.Do("HKEYS", fence.LedgerKey).Raw, []byte("*0\r\n")))
}

func (s *stopped) send(c *atomicClient) {
	l := c.load
	chapter := l.history.open()
	recorded := l.history.fillIn(c.Rand, chapter, "INCR a;INCR b;RPUSH x #")
	debit, credit := randomTransfer(c.Rand)
	push, record, endJob := l.jobs.begin()
	var increments, rename [][]string
	for _, witness := range s.witnesses {
		increments = append(increments, []string{"INCR", witness})
	}
	if s.inSteps {
		rename = [][]string{{"SET", s.draft, "v"}, {"RENAME", s.draft, s.final}}
	}
	// Each step has a half of everything.
	commands := slices.Concat(recorded, [][]string{debit, push}, increments, rename, [][]string{credit, record}, increments)
	if s.call > 0 { // A read of keys that a script has yet to claim would simply come before it.
		commands = slices.Concat(increments, commands[:len(commands)-len(increments)])
	}
	endOperation := l.history.begin(chapter, recorded)
	l.clients.Go(func() {
		perform := c.perform
		if s.call > 0 {
			perform = c.performAsScript
		}
		told, replies := perform(commands...)
		endOperation(told, replies)
		endJob(told)
		s.told <- told
	})
}

// isApplied waits until a proxy serves the transaction's keys, which must show all of it or none.
func (s *stopped) isApplied(k *keyway) bool {
	s.pool.t.Helper()
	applied, err := s.judge(s.pool.insist(k, s.query()...))
	if err != nil {
		s.pool.t.Fatalf("through %s: %v", k.address, err)
	}
	return applied
}

func (s *stopped) query() []string {
	return slices.Concat([]string{"MGET", s.draft, s.final}, s.witnesses)
}

func (s *stopped) judge(reply resp.Value) (applied bool, err error) {
	all, none := []string{"", ""}, make([]string, len(s.query())-1)
	if all = append(all, slices.Repeat([]string{"2"}, len(s.witnesses))...); s.inSteps {
		all[1] = "v"
	}
	var found []string
	for _, value := range reply.Elements {
		found = append(found, value.String())
	}
	if applied = slices.Equal(found, all); !applied && !slices.Equal(found, none) {
		err = fmt.Errorf("after a stop with %s, %q are %q, want %q or nothing", s.name, s.query()[1:], found, all)
	}
	return applied, err
}

// expect checks that every proxy shows the same end, and that the client has been told nothing else.
func (s *stopped) expect(applied bool) {
	t := s.pool.t
	t.Helper()
	for _, k := range s.pool.proxies {
		if s.isApplied(k) != applied {
			t.Fatalf("after a stop with %s, %s shows applied=%v", s.name, k.address, !applied)
		}
	}
	if told := <-s.told; told == acknowledged && !applied || told == refused && applied {
		t.Fatalf("after a stop with %s, applied=%v, and its client was told %d", s.name, applied, told)
	}
}
