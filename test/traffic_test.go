package test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

const (
	hotKey = "famous"
	// hotBound is the default copy_life.
	hotBound = 5 * time.Second
	// trafficPool keeps the keys whose reads must be exact through any proxy from being copied.
	trafficPool = "hotkey: {exclude: [counter, typed]}"
	// Spread over the alphabet, these land in every range of keys.
	keyInitials = "0369cfilorux"
	// clientPause follows each request of a background client, which would otherwise take a whole processor.
	clientPause = 3 * time.Millisecond
)

// traffic is clients of every kind on several proxies. Any error is a failure.
type traffic struct {
	t       *testing.T
	proxies []*keyway
	// model is one Redis that gets the same typed writes.
	model *testkit.Conn

	ctx     context.Context
	stop    context.CancelFunc
	clients sync.WaitGroup
	began   time.Time
	typed   atomic.Int64
	// asking is read-locked by each client, except in its pauses.
	asking sync.RWMutex

	mutex   sync.Mutex
	history []porcupine.Operation
}

func startTraffic(t *testing.T, proxies ...*keyway) *traffic {
	testkit.Busy(t)
	tr := &traffic{t: t, proxies: proxies, model: testkit.Dial(t, testkit.StartRedis(t).Addr), began: time.Now()}
	proxies[0].operate("hotkeys", "pin", hotKey)
	tr.ctx, tr.stop = context.WithCancel(t.Context())
	tr.run(0, tr.writeEveryType)
	tr.run(1, tr.writeHotKey)
	tr.run(2, tr.passJobs)
	for seed := range uint64(4) {
		tr.run(3+seed, tr.count)
	}
	t.Cleanup(tr.clients.Wait)
	tr.awaitProgress()
	return tr
}

// caller has a connection to each proxy.
type caller struct {
	*rand.Rand
	links []*testkit.Conn
}

func (c caller) anyLink() *testkit.Conn { return c.links[c.IntN(len(c.links))] }

func (c caller) anyKey(prefix string) string {
	return fmt.Sprintf("%s:{%c}", prefix, keyInitials[c.IntN(len(keyInitials))])
}

func (tr *traffic) run(seed uint64, client func(caller) error) {
	c := caller{Rand: rand.New(rand.NewPCG(seed, 0))}
	for _, k := range tr.proxies {
		c.links = append(c.links, k.dial())
	}
	tr.clients.Go(func() {
		tr.asking.RLock()
		defer tr.asking.RUnlock()
		if err := client(c); err != nil {
			tr.t.Errorf("client %d: %v", seed, err)
			tr.stop()
		}
	})
}

func (tr *traffic) goesOn() bool {
	tr.asking.RUnlock()
	time.Sleep(clientPause)
	tr.asking.RLock()
	return tr.ctx.Err() == nil
}

// betweenRequests does something while no request is under way.
func (tr *traffic) betweenRequests(do func()) {
	tr.asking.Lock()
	defer tr.asking.Unlock()
	do()
}

func (tr *traffic) awaitProgress() {
	tr.t.Helper()
	goal := tr.typed.Load() + 100
	testkit.Eventually(tr.t, "the clients get on", func() bool { return tr.typed.Load() >= goal || tr.ctx.Err() != nil })
}

func (tr *traffic) writeEveryType(c caller) error {
	forms := strings.Split("SET @s #|APPEND @s #|GET @s|SETBIT @b # 1|PFADD @p #|HSET @h # #|HINCRBY @h n #|HDEL @h #|"+
		"RPUSH @l # #|LPOP @l|LMOVE @l @m LEFT RIGHT|SADD @e #|SREM @e #|ZINCRBY @z # #|ZPOPMIN @z|GEOADD @g 1.# 2.# #|"+
		"XADD @x 1-* f #|XTRIM @x MAXLEN #|COPY @h @c REPLACE|ZUNIONSTORE @u 2 @z @e|DEL @s|PEXPIREAT @h 900000000000#|"+
		"SET @brief v PX 1#|MULTI;INCR @n;SADD @e #;EXEC|EVAL return(redis.call('INCR',KEYS[1])) 1 @n", "|")
	for ; tr.goesOn(); tr.typed.Add(1) {
		link, fillIn := c.anyLink(), strings.NewReplacer("@", c.anyKey("typed"), "#", strconv.Itoa(c.IntN(50)))
		for command := range strings.SplitSeq(fillIn.Replace(forms[c.IntN(len(forms))]), ";") {
			want, _ := tr.model.TryDo(strings.Fields(command)...)
			if got, err := link.TryDo(strings.Fields(command)...); err != nil || string(got.Raw) != string(want.Raw) {
				return fmt.Errorf("%s: got %q, want %q: %w", command, got.Raw, want.Raw, err)
			}
		}
	}
	return nil
}

// writeHotKey reads its own writes through one proxy, and recent ones through the others.
func (tr *traffic) writeHotKey(c caller) error {
	var writtenAt []time.Time
	for tr.goesOn() {
		if _, err := c.links[0].TryDo("SET", hotKey, strconv.Itoa(len(writtenAt))); err != nil {
			return err
		}
		writtenAt = append(writtenAt, time.Now())
		for i := 0; i < 30 && tr.goesOn(); i++ {
			asked, through := time.Now(), i%len(c.links)
			reply, err := c.links[through].TryDo("GET", hotKey)
			if err != nil {
				return err
			}
			read, _ := strconv.Atoi(reply.String())
			if next := read + 1; next < len(writtenAt) && (through == 0 || asked.Sub(writtenAt[next]) > hotBound) {
				return fmt.Errorf("proxy %d gave version %d of the hot key, %v after the next", through, read, asked.Sub(writtenAt[next]))
			}
		}
	}
	return nil
}

// passJobs keeps a consumer blocked through one proxy until it is fed through the other.
func (tr *traffic) passJobs(c caller) error {
	for job := 0; tr.goesOn(); job++ {
		queue, consumer, producer := c.anyKey("queue"), c.links[job%2], c.links[1-job%2]
		if err := consumer.Client.Send("BLPOP", queue, "0"); err != nil {
			return err
		}
		time.Sleep(10 * time.Millisecond)
		if _, err := producer.TryDo("RPUSH", queue, strconv.Itoa(job)); err != nil {
			return err
		}
		if got, err := consumer.TryReceive(); err != nil || string(got.Raw) != string(resp.AppendCommand(nil, queue, strconv.Itoa(job))) {
			return fmt.Errorf("job %d came as %q: %w", job, got.Raw, err)
		}
	}
	return nil
}

type counterCall struct{ command, key string }

// count shares its keys with the other clients of its kind.
func (tr *traffic) count(c caller) error {
	for tr.goesOn() {
		call, called := counterCall{[]string{"GET", "INCR"}[c.IntN(2)], c.anyKey("counter")}, time.Since(tr.began)
		reply, err := c.anyLink().TryDo(call.command, call.key)
		if err != nil {
			return fmt.Errorf("%v: %w", call, err)
		}
		if call.command == "GET" {
			reply.Int, _ = strconv.ParseInt(reply.String(), 10, 64)
		}
		tr.mutex.Lock()
		tr.history = append(tr.history, porcupine.Operation{Input: call, Output: reply.Int, Call: int64(called), Return: int64(time.Since(tr.began))})
		tr.mutex.Unlock()
	}
	return nil
}

// finish stops the clients, and checks what they saw and what they left.
func (tr *traffic) finish() {
	tr.t.Helper()
	tr.awaitProgress()
	tr.stop()
	tr.clients.Wait()
	tr.checkHistory()
	for _, k := range tr.proxies {
		c := k.dial()
		testkit.Eventually(tr.t, "the brief keys expire", func() bool { return len(matching(c, "*brief"))+len(matching(tr.model, "*brief")) == 0 })
		keys := matching(tr.model, "*")
		if got := matching(c, "typed:*"); !slices.Equal(got, keys) || len(matching(c, "queue:*")) > 0 {
			tr.t.Fatalf("the pool has the keys %q, want %q and no queue", got, keys)
		}
		for _, key := range keys {
			if got, want := contents(c, key), contents(tr.model, key); got != want {
				tr.t.Errorf("%s is %q, want %q", key, got, want)
			}
		}
	}
}

func (tr *traffic) checkHistory() {
	byKey := map[string][]porcupine.Operation{}
	for _, operation := range tr.history {
		call, _ := operation.Input.(counterCall)
		byKey[call.key] = append(byKey[call.key], operation)
	}
	counter := porcupine.Model{
		Init: func() any { return int64(0) },
		Step: func(state, input, output any) (bool, any) {
			value, _ := state.(int64)
			if call, _ := input.(counterCall); call.command == "INCR" {
				value++
			}
			return output == value, value
		},
	}
	for key, history := range byKey {
		if !porcupine.CheckOperations(counter, history) {
			tr.t.Errorf("the %d operations on %s are not linearizable", len(history), key)
		}
	}
}

func sorted(reply resp.Value) (words []string) {
	for _, element := range reply.Elements {
		words = append(words, element.String())
	}
	slices.Sort(words)
	return words
}

func matching(c *testkit.Conn, pattern string) []string { return sorted(c.Do("KEYS", pattern)) }

// contents spells a key's value and deadline alike on any server.
func contents(c *testkit.Conn, key string) string {
	var value []string
	switch c.Do("TYPE", key).String() {
	case "set":
		value = sorted(c.Do("SMEMBERS", key))
	case "hash":
		value = sorted(c.Do("HKEYS", key))
		value = append(value, string(c.Do(append([]string{"HMGET", key}, value...)...).Raw))
	case "list":
		value = append(value, string(c.Do("LRANGE", key, "0", "-1").Raw))
	case "zset":
		value = append(value, string(c.Do("ZRANGE", key, "0", "-1", "WITHSCORES").Raw))
	case "stream":
		value = append(value, string(c.Do("XRANGE", key, "-", "+").Raw))
	default:
		value = append(value, c.Do("GET", key).String())
	}
	return fmt.Sprint(value, c.Do("PEXPIRETIME", key).Int)
}
