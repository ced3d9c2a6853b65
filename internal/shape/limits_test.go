package shape_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/shape"
)

func at(elapsed time.Duration) time.Time { return time.Unix(1e9, 0).Add(elapsed) }

func newLimits(t testing.TB, previous *shape.Limits, rules ...shape.Rule) *shape.Limits {
	t.Helper()
	limits, err := shape.NewLimits(rules, previous, at(0))
	if err != nil {
		t.Fatal(err)
	}
	return limits
}

// request takes a user, an address and a command.
func request(line string) *shape.Request {
	words, _ := resp.SplitWords(nil, []byte(line))
	address, _ := netip.ParseAddr(string(words[1]))
	spec, _ := command.Resolve(words[2:])
	return &shape.Request{
		User: string(words[0]), Client: address, Spec: spec, Args: words[2:], Keys: spec.KeyIndexes(nil, words[2:]), Bytes: 30,
	}
}

func passes(limits *shape.Limits, r *shape.Request, now time.Duration) bool {
	wait, refusal := limits.Admit(new(shape.Ticket), r, at(now))
	return wait == 0 && refusal == ""
}

// oneASecond completes a rule so that a second request at the same time fails.
func oneASecond(r shape.Rule) shape.Rule {
	r.Name, r.RequestsPerSecond, r.Action = "r", 1, shape.Reject
	return r
}

func within5Percent(got, want float64) bool { return math.Abs(got-want) <= want/20 }

func TestARuleCountsWhatItMatchesInTheRightBucket(t *testing.T) {
	const first = "app 10.0.0.1 MSET a:1 v b:1 v"
	for _, c := range []struct {
		rule          shape.Rule
		shares, apart []string
	}{
		{shape.Rule{}, []string{"web - PING"}, nil},
		{shape.Rule{User: "app"}, []string{"app - PING"}, []string{"web 10.0.0.1 GET a:1"}},
		{shape.Rule{Client: "10.0.0.1"}, []string{"web ::ffff:10.0.0.1 PING"}, []string{"app 10.0.0.2 PING", "app - PING"}},
		{shape.Rule{Client: "10.0.0.9/24"}, []string{"web 10.0.0.2 PING"}, []string{"app 10.0.1.1 PING", "app ::1 PING"}},
		{shape.Rule{Client: "::ffff:10.0.0.0/120"}, []string{"web 10.0.0.2 PING"}, []string{"app 10.0.1.1 PING"}},
		{shape.Rule{Command: "@write"}, []string{"web - DEL c"}, []string{"app 10.0.0.1 GET a:1"}},
		{shape.Rule{Command: "MSET"}, []string{"web - mset c v"}, []string{"app 10.0.0.1 SET a:1 v"}},
		{shape.Rule{Prefix: "b:"}, []string{"web - MGET c b:2"}, []string{"app - SET b b:1", "app - PING"}},
		{shape.Rule{Key: "b:1"}, []string{"web - GET b:1"}, []string{"app - GET b:11"}},
		{shape.Rule{User: "app", Prefix: "a:"}, []string{"app - GET a:2"}, []string{"web - GET a:1", "app - GET b:1"}},
		{shape.Rule{Per: shape.PerClient}, []string{"web ::ffff:10.0.0.1 PING"}, []string{"app 10.0.0.2 PING", "app - PING"}},
		{shape.Rule{Per: shape.PerUser}, []string{"app - PING"}, []string{"web 10.0.0.1 PING"}},
		{shape.Rule{Per: shape.PerKey}, []string{"web - GET a:1", "web - MGET c b:1"}, []string{"app - GET c", "app - PING", "app - PING"}},
		{shape.Rule{Per: shape.PerKey, Prefix: "a:"}, []string{"web - GET a:1"}, []string{"app - GET a:2", "app - GET b:1"}},
	} {
		limits := newLimits(t, nil, oneASecond(c.rule))
		for _, line := range slices.Concat([]string{first}, c.shares, c.apart) {
			if got := passes(limits, request(line), 0); got == slices.Contains(c.shares, line) {
				t.Errorf("%+v: %s passes: %v", c.rule, line, got)
			}
		}
	}
}

// client sends its next request as soon as the last has passed and a pause is over.
type client struct {
	ticket      shape.Ticket
	pause, next time.Duration
	passed      int
	longestWait time.Duration
}

// simulate runs clients whose timers fire up to a millisecond late, and returns the bytes that passed.
func simulate(random *rand.Rand, limits *shape.Limits, clients []client, length time.Duration) (bytes int) {
	r := request("app - GET k")
	var bill shape.Bill
	for {
		c := &clients[0]
		for i := range clients {
			if clients[i].next < c.next {
				c = &clients[i]
			}
		}
		if c.next >= length {
			return bytes
		}
		wait, refusal := limits.Admit(&c.ticket, r, at(c.next))
		if wait > 0 || refusal != "" {
			c.longestWait = max(c.longestWait, wait)
			c.next += wait + time.Duration(random.Int64N(int64(time.Millisecond)))
			continue
		}
		reply := random.IntN(1000)
		c.ticket.Spend(&bill)
		bill.Settle(reply, at(c.next))
		c.passed, c.next, bytes = c.passed+1, c.next+c.pause, bytes+r.Bytes+reply
	}
}

func TestARateHoldsWithinFivePercent(t *testing.T) {
	const length = 10 * time.Second
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		rule := shape.Rule{
			Name: "r", Action: []shape.Action{shape.Delay, shape.Reject}[seed%2],
			Per: []shape.Scope{shape.PerRule, shape.PerKey, shape.PerUser}[random.IntN(3)],
		}
		if rate := 50 + random.Int64N(3000); seed%4 < 2 {
			rule.RequestsPerSecond = rate
		} else {
			rule.BytesPerSecond = rate * 500
		}
		clients, passed := make([]client, 1+random.IntN(8)), 0
		bytes := simulate(random, newLimits(t, nil, rule), clients, length)
		for _, c := range clients {
			passed += c.passed
		}
		if !within5Percent(float64(passed)/length.Seconds(), float64(rule.RequestsPerSecond)) &&
			!within5Percent(float64(bytes)/length.Seconds(), float64(rule.BytesPerSecond)) {
			t.Errorf("seed %d, %+v: %d requests and %d bytes passed", seed, rule, passed, bytes)
		}
	}
}

func TestDelayedClientsTakeTurns(t *testing.T) {
	const rate, interval = 500, time.Second / 500
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		clients := make([]client, 3+random.IntN(8))
		clients[0].pause = 100 * time.Millisecond
		simulate(random, newLimits(t, nil, shape.Rule{Name: "r", RequestsPerSecond: rate, BurstMillis: 1, Action: shape.Delay}), clients, 10*time.Second)
		if polite := clients[0]; polite.longestWait > time.Duration(len(clients))*interval {
			t.Errorf("seed %d: among %d clients a polite one waited %v", seed, len(clients), polite.longestWait)
		}
		for _, c := range clients[2:] {
			if !within5Percent(float64(c.passed), float64(clients[1].passed)) {
				t.Errorf("seed %d: one flooding client got %d turns and another %d", seed, c.passed, clients[1].passed)
			}
		}
	}
}

func TestLoopsShareABucketAndLoseNoCharge(t *testing.T) {
	const loops, each = 4, 5000
	limits := newLimits(t, nil, shape.Rule{Name: "r", RequestsPerSecond: 1000, Action: shape.Delay})
	var group sync.WaitGroup
	var passed atomic.Int64
	for range loops {
		group.Go(func() {
			r := request("app - GET k")
			for range each {
				if passes(limits, r, 0) {
					passed.Add(1)
				}
			}
		})
	}
	group.Wait()
	wait, _ := limits.Admit(new(shape.Ticket), request("app - GET k"), at(0))
	if want := (loops*each - 100) * time.Millisecond; passed.Load() != 101 || wait != want {
		t.Errorf("%d passed and the next waits %v, want 101 and %v", passed.Load(), wait, want)
	}
}

func TestARequestThatIsPutOffIsChargedOnceWhateverBecomesOfTheRules(t *testing.T) {
	rule := shape.Rule{Name: "r", RequestsPerSecond: 1, Action: shape.Delay}
	limits, r := newLimits(t, nil, rule), request("app - GET k")
	var ticket shape.Ticket
	expectWait := func(limits *shape.Limits, now, want time.Duration) {
		t.Helper()
		if wait, refusal := limits.Admit(&ticket, r, at(now)); wait != want || refusal != "" {
			t.Fatalf("got %v %q, want a wait of %v", wait, refusal, want)
		}
	}
	expectWait(limits, 0, 0)
	expectWait(limits, 0, 0)
	ticket.Spend(new(shape.Bill))
	expectWait(limits, 0, 900*time.Millisecond)

	limits = newLimits(t, limits, shape.Rule{Name: "new", RequestsPerSecond: 1000, Action: shape.Reject}, rule)
	expectWait(limits, 400*time.Millisecond, 500*time.Millisecond)
	expectWait(newLimits(t, limits), 400*time.Millisecond, 0)
	expectWait(limits, time.Second, 0)
	ticket.Spend(new(shape.Bill))
	expectWait(limits, time.Second, 900*time.Millisecond)
	if got := limits.Usage()[1]; got != (shape.Usage{Rule: rule, Delayed: 2}) {
		t.Errorf("got %+v", got)
	}

	rule.RequestsPerSecond++
	if !passes(newLimits(t, limits, rule), r, time.Second) {
		t.Error("a changed rule has kept the old one's debt")
	}
}

func TestARejectedRequestCostsNothing(t *testing.T) {
	limits := newLimits(t, nil, shape.Rule{Name: "pool", RequestsPerSecond: 10, Action: shape.Delay}, oneASecond(shape.Rule{User: "app"}))
	passes(limits, request("app - PING"), 0)
	var ticket shape.Ticket
	for range 100 {
		if _, refusal := limits.Admit(&ticket, request("app - PING"), at(0)); refusal != "ERR rate limit 'r' exceeded" || ticket.Paid() {
			t.Fatalf("got %q", refusal)
		}
	}
	if !passes(limits, request("web - PING"), 0) || !passes(limits, request("app - PING"), time.Second) || limits.Usage()[1].Rejected != 100 {
		t.Errorf("rejected requests were charged, or not counted: %+v", limits.Usage())
	}
}

func TestARequestLargerThanTheBurstPassesAndIsPaidOffWithinBounds(t *testing.T) {
	small, large := request("app - GET k"), request("app - SET k v")
	for bytes, closedFor := range map[int]time.Duration{100: 100 * time.Second, math.MaxInt32: time.Hour} {
		large.Bytes = bytes
		limits := newLimits(t, nil, shape.Rule{Name: "r", BytesPerSecond: 1, Action: shape.Delay})
		if !passes(limits, large, 0) {
			t.Fatal("a large request never passes")
		}
		if _, refusal := limits.Admit(new(shape.Ticket), small, at(closedFor-shape.MaxDelay-time.Second)); refusal == "" {
			t.Errorf("after %d bytes a request waits beyond the bound", bytes)
		}
		if wait, _ := limits.Admit(new(shape.Ticket), small, at(closedFor-time.Second)); wait != 900*time.Millisecond {
			t.Errorf("after %d bytes a request waits %v", bytes, wait)
		}
	}
}

func TestAReplysBytesAreDividedAmongItsKeys(t *testing.T) {
	limits := newLimits(t, nil, shape.Rule{Name: "r", Per: shape.PerKey, BytesPerSecond: 1000, Action: shape.Delay})
	var ticket shape.Ticket
	var bill shape.Bill
	limits.Admit(&ticket, request("app - MGET a b"), at(0))
	ticket.Spend(&bill)
	bill.Settle(1970, at(0))
	if wait, _ := limits.Admit(&ticket, request("app - GET b"), at(0)); wait != 900*time.Millisecond {
		t.Errorf("the next request waits %v", wait)
	}
}

func TestAFloodOfKeysNeitherFreesAHotOneNorHoldsBackTheOthers(t *testing.T) {
	const rate, keys, length = 2, 200_000, 2 * time.Second
	limits := newLimits(t, nil, shape.Rule{Name: "r", Per: shape.PerKey, RequestsPerSecond: rate, BurstMillis: 1000, Action: shape.Reject})
	hot, cold, hotPassed := request("app - GET hot"), request("app - GET cold"), 0
	for i := range keys {
		now := length * time.Duration(i) / keys
		if cold.Args[1] = strconv.AppendInt(cold.Args[1][:0:0], int64(i), 10); !passes(limits, cold, now) {
			t.Fatalf("key %d pays for another", i)
		}
		if passes(limits, hot, now) {
			hotPassed++
		}
	}
	if hotPassed != 3*rate {
		t.Errorf("the hot key passed %d times, want its burst and two seconds' worth", hotPassed)
	}
}

func everyKindOfRule() (rules []shape.Rule) {
	for _, per := range []shape.Scope{shape.PerRule, shape.PerClient, shape.PerUser, shape.PerKey} {
		rules = append(rules, shape.Rule{
			Name: "per:" + string(per), Client: "10.0.0.0/8", Command: "@read", Prefix: "a", Per: per,
			RequestsPerSecond: 1e9, BytesPerSecond: 1e12, Action: shape.Reject,
		})
	}
	return rules
}

func TestAdmittingAllocatesNothing(t *testing.T) {
	limits, r := newLimits(t, nil, everyKindOfRule()...), request("app 10.0.0.1 MGET a1 a2 b")
	var ticket shape.Ticket
	var bill shape.Bill
	if allocations := testing.AllocsPerRun(100, func() {
		onStack := *r
		limits.Admit(&ticket, &onStack, at(0))
		ticket.Spend(&bill)
		bill.Settle(100, at(0))
	}); allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestARulesStoredFormNeverChanges(t *testing.T) {
	const stored = `[{"name":"a","user":"app","client":"10.0.0.0/8","command":"@write","prefix":"p:","per":"key",` +
		`"requests_per_second":1,"bytes_per_second":2,"burst_ms":3,"action":"delay"},` +
		`{"name":"b","key":"k","requests_per_second":4,"action":"reject"}]`
	rules := []shape.Rule{{
		Name: "a", User: "app", Client: "10.0.0.0/8", Command: "@write", Prefix: "p:", Per: shape.PerKey,
		RequestsPerSecond: 1, BytesPerSecond: 2, BurstMillis: 3, Action: shape.Delay,
	}, {Name: "b", Key: "k", RequestsPerSecond: 4, Action: shape.Reject}}
	var read []shape.Rule
	written, _ := json.Marshal(rules)
	if err := json.Unmarshal([]byte(stored), &read); err != nil || !slices.Equal(read, rules) || string(written) != stored {
		t.Errorf("wrote %s, read %+v: %v", written, read, err)
	}
}

func TestABadRuleIsRefusedWithItsCause(t *testing.T) {
	for fields, want := range map[string]string{
		`"name":""`: "name", `"name":"a\r\nb"`: "name", `"client":"host"`: "CIDR", `"client":"10.0.0.0/33"`: "CIDR",
		`"command":"gett"`: "category", `"prefix":"a","key":"b"`: "not both", `"per":"pool"`: "per is",
		`"requests_per_second":0`: "positive", `"bytes_per_second":-1`: "positive", `"burst_ms":60001`: "burst", `"action":""`: "action",
	} {
		rule := oneASecond(shape.Rule{})
		if err := json.Unmarshal([]byte("{"+fields+"}"), &rule); err != nil {
			t.Fatal(err)
		}
		if err := rule.Validate(); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", fields, err, want)
		}
	}
	good := []shape.Rule{oneASecond(shape.Rule{})}
	for want, rules := range map[string][]shape.Rule{
		"UTF-8": {oneASecond(shape.Rule{Key: "\xff"})}, "twice": slices.Repeat(good, 2), "can have 64": slices.Repeat(good, 65),
	} {
		if _, err := shape.NewLimits(rules, nil, at(0)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func BenchmarkAdmit(b *testing.B) {
	for _, rule := range everyKindOfRule() {
		limits, r, now := newLimits(b, nil, rule), request("app 10.0.0.1 GET a1"), time.Now()
		var ticket shape.Ticket
		b.Run(rule.Name, func(b *testing.B) {
			for b.Loop() {
				now = now.Add(time.Microsecond)
				limits.Admit(&ticket, r, now)
				ticket.Spend(new(shape.Bill))
			}
		})
	}
}

func TestAnOverrideStandsInForItsNamesakeUntilItEnds(t *testing.T) {
	strict, get := oneASecond(shape.Rule{}), request("app - GET k")
	lenient := shape.Rule{Name: strict.Name, RequestsPerSecond: 1000, Action: shape.Reject, Until: at(time.Second / 2)}
	base, overrides := newLimits(t, nil, strict), newLimits(t, nil, lenient)
	passes(base, get, 0)
	if merged, lastsFor := shape.Merge(base, overrides, at(0)); lastsFor != time.Second/2 || !passes(merged, get, 0) {
		t.Errorf("the override lasts for %v, with %+v", lastsFor, merged.Usage())
	}
	if merged, lastsFor := shape.Merge(base, overrides, lenient.Until); lastsFor != 0 || passes(merged, get, time.Second/2) {
		t.Errorf("after the override, the rules last for %v, with %+v", lastsFor, merged.Usage())
	}
	if merged, _ := shape.Merge(nil, overrides, lenient.Until); merged != nil {
		t.Errorf("still in force: %+v", merged.Usage())
	}
}

func TestAnEssentialRequestWaitsButIsNeverRejected(t *testing.T) {
	essential := request("app - SELECT 1")
	essential.Essential = true
	rejecting := newLimits(t, nil, oneASecond(shape.Rule{}))
	delaying := newLimits(t, nil, shape.Rule{Name: "r", RequestsPerSecond: 1, Action: shape.Delay})
	var wait time.Duration
	for range 100 {
		var refusal string
		if wait, refusal = delaying.Admit(new(shape.Ticket), essential, at(0)); refusal != "" || !passes(rejecting, essential, 0) {
			t.Fatal("it was rejected")
		}
	}
	if wait != shape.MaxDelay || !passes(rejecting, request("app - GET k"), 0) {
		t.Errorf("the last waits %v, with %+v", wait, rejecting.Usage())
	}
}
