package test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

const (
	accounts        = 12
	clientsPerProxy = 3
	// All clients do the same kind of work at each beat, so that they contend without keeping a processor busy.
	usualBeat      = 40 * time.Millisecond
	actionsPerBeat = 2
	jobQueue       = "jobs"
)

// overdueError matches those of a command that has waited for a claim as long as any does.
var overdueError = regexp.MustCompile(`cannot be finished yet|has not given them up for`)

// atomicLoad is clients of every proxy, who make transfers, pass jobs and record a history, and notice half a transaction.
type atomicLoad struct {
	t       *testing.T
	seed    uint64
	ctx     context.Context
	stop    context.CancelFunc
	clients sync.WaitGroup
	posts   map[*keyway]*post
	beat    time.Duration

	history history
	jobs    jobs
	// told counts the requests by outcome, and totals the times that the accounts were added up.
	told   [refused + 1]atomic.Int64
	totals atomic.Int64
	// setback is the latest error that a fault may cause.
	setback      atomic.Value
	mayBeOverdue atomic.Bool
}

// post is the clients of one proxy.
type post struct {
	// asking is read-locked by each client, except in its pauses.
	asking   sync.RWMutex
	progress atomic.Int64
	// noScriptedWrites makes every transfer a MULTI.
	noScriptedWrites atomic.Bool
}

func newAtomicLoad(t *testing.T, seed uint64) *atomicLoad {
	l := &atomicLoad{t: t, seed: seed, beat: usualBeat, posts: map[*keyway]*post{}, history: history{began: time.Now()}, jobs: jobs{pushed: entries{}, popped: map[int]bool{}}}
	l.ctx, l.stop = context.WithCancel(t.Context())
	return l
}

func (l *atomicLoad) start(proxies ...*keyway) {
	for i, k := range proxies {
		own := new(post)
		l.posts[k] = own
		for j := range clientsPerProxy {
			c := l.newClient(k, uint64(i*clientsPerProxy+j+1))
			l.clients.Go(func() { l.work(c, own) })
		}
	}
	l.t.Cleanup(l.clients.Wait)
	l.awaitProgress(proxies...)
}

func (l *atomicLoad) work(c *atomicClient, own *post) {
	kinds := []func(*atomicClient){l.history.act, func(c *atomicClient) { l.useAccounts(c, own) }, l.history.act, l.jobs.act}
	for l.ctx.Err() == nil {
		beats := int(time.Since(l.history.began)/l.beat) + 1
		time.Sleep(time.Until(l.history.began.Add(time.Duration(beats) * l.beat)))
		own.asking.RLock()
		for range actionsPerBeat {
			kinds[beats%len(kinds)](c)
		}
		own.asking.RUnlock()
		own.progress.Add(int64(c.successes))
		c.successes = 0
	}
}

func (l *atomicLoad) violated(format string, args ...any) {
	l.t.Errorf("VIOLATION at %s: %s", time.Now().Format(momentLayout), fmt.Sprintf(format, args...))
	l.stop()
}

// pause returns once a proxy's clients have no request under way.
func (l *atomicLoad) pause(k *keyway) (resume func()) {
	l.posts[k].asking.Lock()
	resume = sync.OnceFunc(l.posts[k].asking.Unlock)
	l.t.Cleanup(resume)
	return resume
}

// awaitProgress returns once some proxies' clients have had time for every kind of work.
func (l *atomicLoad) awaitProgress(proxies ...*keyway) {
	l.t.Helper()
	goals := map[*keyway]int64{}
	for _, k := range proxies {
		goals[k] = l.posts[k].progress.Load() + 5*clientsPerProxy*actionsPerBeat
	}
	for k, goal := range goals {
		testkit.Eventually(l.t, "the clients of "+k.address+" get on", func() bool { return l.posts[k].progress.Load() >= goal || l.t.Failed() })
	}
	if l.t.Failed() {
		l.t.FailNow()
	}
}

// finish stops the clients, and checks what they saw and what they left.
func (l *atomicLoad) finish(k *keyway) {
	l.t.Helper()
	l.stop()
	l.clients.Wait()
	c := l.newClient(k, 0)
	l.history.readBack(c)
	operations, err := l.history.check()
	must(l.t, err, checkAccounts(k.dial().Do(accountsQuery()...).Elements), l.jobs.settle(c))
	if l.totals.Load() == 0 || len(l.jobs.popped) == 0 {
		l.t.Error("the clients have checked nothing")
	}
	l.t.Logf("%d requests answered, %d in doubt, %d refused; %d totals, %d jobs, a history of %d operations",
		l.told[acknowledged].Load(), l.told[unknown].Load(), l.told[refused].Load(), l.totals.Load(), len(l.jobs.popped), operations)
}

func (l *atomicLoad) expectNoSetback() {
	l.t.Helper()
	if setback := l.setback.Load(); setback != nil {
		l.t.Errorf("a client has noticed: %v", setback)
	}
}

// atomicClient keeps to one proxy, and connects again if that has been killed.
type atomicClient struct {
	*rand.Rand
	load      *atomicLoad
	address   string
	conn      *resp.Client // or nil
	watching  bool
	successes int
}

func (l *atomicLoad) newClient(k *keyway, stream uint64) *atomicClient {
	return &atomicClient{Rand: rand.New(rand.NewPCG(l.seed, stream)), load: l, address: k.address}
}

// perform sends one command, or several as a transaction. If that is acknowledged, each has a reply.
func (c *atomicClient) perform(commands ...[]string) (told outcome, replies []resp.Value) {
	reply, told, err := c.exchange(commands)
	if told == unknown && !slices.ContainsFunc(commands, writes) {
		told = refused
	}
	if c.load.told[told].Add(1); told != acknowledged {
		c.load.setback.Store(fmt.Sprintf("%q through %s: %v", commands, c.address, err))
		return told, nil
	}
	if c.successes++; len(commands) == 1 {
		return told, []resp.Value{reply}
	}
	if c.watching && reply.Null {
		return refused, nil
	}
	if len(reply.Elements) != len(commands) {
		c.load.violated("%q got %q", commands, reply.Raw)
		return unknown, nil
	}
	return told, reply.Elements
}

func writes(words []string) bool {
	return !slices.Contains([]string{"GET", "MGET", "LRANGE", "WATCH", "EVAL_RO"}, words[0])
}

func (c *atomicClient) exchange(commands [][]string) (reply resp.Value, told outcome, err error) {
	if c.conn == nil {
		if c.conn, err = resp.Dial(c.load.t.Context(), "tcp", c.address); err != nil {
			return reply, refused, err
		}
		c.conn.CloseWith(c.load.t.Context())
	}
	requests := commands
	if len(commands) > 1 {
		requests = slices.Concat([][]string{{"MULTI"}}, commands, [][]string{{"EXEC"}})
	}
	_ = c.conn.SetDeadline(time.Now().Add(testkit.Patience)) // Pipeline reports a closed connection.
	replies, err := c.conn.Pipeline(requests...)
	if err != nil {
		c.hangUp()
		return reply, unknown, err
	}
	reply = replies[len(replies)-1]
	switch text := reply.String(); {
	case reply.Err() == nil || string(reply.Raw) == noSuchKey:
		return reply, acknowledged, nil
	case !allowedError.MatchString(text) && (!c.load.mayBeOverdue.Load() || !overdueError.MatchString(text)):
	case strings.HasSuffix(text, "; the command may have been applied"):
		return reply, unknown, reply.Err()
	case strings.HasSuffix(text, "; the command was not applied"), !slices.ContainsFunc(commands, writes):
		return reply, refused, reply.Err()
	}
	c.load.violated("through %s, %q got an error that no fault allows: %s", c.address, commands, reply)
	return reply, unknown, reply.Err()
}

func (c *atomicClient) hangUp() {
	if c.conn != nil {
		c.conn.Close()
		c.conn = nil
	}
}

func account(number int) string { return fmt.Sprint("account:", number) }

func accountsQuery() []string {
	words := []string{"MGET"}
	for number := range accounts {
		words = append(words, account(number))
	}
	return words
}

// randomTransfer returns the two halves of one. Accounts begin without a key, and may go below 0.
func randomTransfer(random *rand.Rand) (debit, credit []string) {
	numbers, amount := random.Perm(accounts), strconv.Itoa(1+random.IntN(1000))
	return []string{"DECRBY", account(numbers[0]), amount}, []string{"INCRBY", account(numbers[1]), amount}
}

func checkAccounts(balances []resp.Value) error {
	total, seen := 0, make([]int, len(balances))
	for i, balance := range balances {
		seen[i] = numberIn(balance)
		total += seen[i]
	}
	if total != 0 || len(balances) != accounts {
		return fmt.Errorf("the accounts %d add up to %d", seen, total)
	}
	return nil
}

const (
	readsEach = `local values = {} for i = 1, #ARGV do values[i] = redis.call('GET', ({ARGV[i]})[1]) end return values`
	runsEach  = `local replies = {} for i, words in ipairs(cjson.decode(ARGV[1])) do replies[i] = redis.call(unpack(words)) end return replies`
)

// asScript returns the call of a script that runs some commands, and comes upon their keys one by one.
func asScript(commands ...[]string) []string {
	encoded, _ := json.Marshal(commands) // Strings cannot fail.
	return []string{"EVAL", runsEach, "0", string(encoded)}
}

func (l *atomicLoad) useAccounts(c *atomicClient, own *post) {
	var reads [][]string
	switch c.IntN(6) {
	case 0:
		reads = [][]string{accountsQuery()}
	case 2:
		reads = [][]string{slices.Concat([]string{"EVAL_RO", readsEach, "0"}, accountsQuery()[1:])}
	case 3:
		if debit, credit := randomTransfer(c.Rand); own.noScriptedWrites.Load() {
			c.perform(debit, credit)
		} else {
			c.perform(asScript(debit, credit))
		}
		return
	case 1:
		for number := range accounts {
			reads = append(reads, []string{"GET", account(number)})
		}
	default:
		c.perform(randomTransfer(c.Rand))
		return
	}
	if told, balances := c.perform(reads...); told == acknowledged {
		if l.totals.Add(1); len(reads) == 1 {
			balances = balances[0].Elements
		}
		if err := checkAccounts(balances); err != nil {
			l.violated("%s through %s: %v", reads[0][0], c.address, err)
		}
	}
}

// jobs are numbers in a queue, each pushed in one transaction with its record.
type jobs struct {
	last atomic.Int64

	mutex  sync.Mutex
	pushed entries
	popped map[int]bool
	// doubts are the pops that may have taken a job without saying so.
	doubts int
}

func recordOf(job string) string { return "record:" + job }

// begin returns the two halves of a new job, and what notes their outcome.
func (j *jobs) begin() (push, record []string, end func(outcome)) {
	number := int(j.last.Add(1))
	text := strconv.Itoa(number)
	return []string{"RPUSH", jobQueue, text}, []string{"SET", recordOf(text), text}, func(told outcome) {
		j.mutex.Lock()
		defer j.mutex.Unlock()
		j.pushed[number] = told
	}
}

func (j *jobs) act(c *atomicClient) {
	switch c.IntN(5) {
	case 0:
		j.pop(c, "BLPOP", jobQueue, "0.02")
	case 1, 2:
		j.pop(c, "LPOP", jobQueue)
	default:
		push, record, end := j.begin()
		told, _ := c.perform(push, record)
		end(told)
	}
}

// pop reports whether it has found the queue empty.
func (j *jobs) pop(c *atomicClient, words ...string) (empty bool) {
	told, replies := c.perform(words)
	if told == unknown {
		j.mutex.Lock()
		defer j.mutex.Unlock()
		j.doubts++
	}
	if told != acknowledged || replies[0].Null {
		return told == acknowledged
	}
	job := replies[0]
	if words[0] == "BLPOP" {
		job = job.At(1)
	}
	if told, record := c.perform([]string{"GET", recordOf(job.String())}); told == acknowledged && record[0].String() != job.String() {
		c.load.violated("through %s, job %s was popped while its record was %q", c.address, job, record[0].Raw)
	}
	j.mutex.Lock()
	defer j.mutex.Unlock()
	if j.popped[numberIn(job)] {
		c.load.violated("job %s was popped twice", job)
	}
	j.popped[numberIn(job)] = true
	return false
}

// settle empties the queue, and holds what has come out against what the producers were told.
func (j *jobs) settle(c *atomicClient) error {
	for deadline := time.Now().Add(testkit.Patience); !j.pop(c, "LPOP", jobQueue); {
		if time.Now().After(deadline) {
			return fmt.Errorf("the queue cannot be emptied: %v", c.load.setback.Load())
		}
	}
	var lost []int
	for number, told := range j.pushed {
		if told == refused && j.popped[number] {
			return fmt.Errorf("job %d was popped, although it was not applied", number)
		} else if told == acknowledged && !j.popped[number] {
			lost = append(lost, number)
		}
	}
	if len(lost) > j.doubts {
		return fmt.Errorf("the jobs %d are lost, and only %d pops are in doubt", lost, j.doubts)
	}
	return nil
}
