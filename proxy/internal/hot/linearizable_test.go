package hot_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"keyway/hotkey"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
	"keyway/proxy"
	"keyway/proxy/internal/hot"
)

const (
	historyClients = 4
	historyTTL     = 15 * time.Millisecond
)

// step is one operation on one key, as its client saw it.
type step struct {
	key, client, number int
	writes              bool
	value               string // written, or read; empty for none
	expires             bool
	call, done          time.Duration
}

// register is a key's state. done makes each client's steps take effect in its order.
type register struct {
	value string
	// A value that expires may vanish from earliest on, and must have by latest.
	earliest, latest time.Duration
	done             [historyClients]int
}

func (r register) apply(s step) (legal bool, next register) {
	if r.done[s.client]++; r.done[s.client] != s.number {
		return false, r
	}
	switch {
	case s.writes && s.expires:
		// Shards count in whole milliseconds.
		r.value, r.earliest, r.latest = s.value, s.call+historyTTL-2*time.Millisecond, s.done+historyTTL+2*time.Millisecond
	case s.writes, s.value == "" && r.latest > 0 && s.done >= r.earliest:
		r.value, r.earliest, r.latest = s.value, 0, 0
	default:
		return s.value == r.value && (r.latest == 0 || s.call < r.latest), r
	}
	return true, r
}

func linearizable(t *testing.T, steps []step, keys int) bool {
	model := porcupine.Model{
		Init: func() any { return register{} },
		Step: func(state, input, _ any) (bool, any) { return state.(register).apply(input.(step)) },
	}
	for key := range keys {
		var history []porcupine.Operation
		for _, s := range steps {
			if s.key == key {
				history = append(history, porcupine.Operation{ClientId: s.client, Input: s, Call: int64(s.call), Return: int64(s.done)})
			}
		}
		switch porcupine.CheckOperationsTimeout(model, history, 2*time.Minute) {
		case porcupine.Illegal:
			return false
		case porcupine.Unknown:
			t.Fatalf("the checker did not finish %d operations", len(history))
		case porcupine.Ok:
		}
	}
	return true
}

// historyClient pipelines random steps on a string (key 0) and a hash's field (key 1).
type historyClient struct {
	id      int
	conn    *resp.Client
	random  *rand.Rand
	keys    [2]string
	cold    string
	numbers [2]int
	steps   []step
}

func (c *historyClient) next() (s step, commands [][]string) {
	s = step{key: c.random.IntN(2), client: c.id, writes: c.random.IntN(80) == 0}
	c.numbers[s.key]++
	s.number = c.numbers[s.key]
	key, value := c.keys[s.key], fmt.Sprint(c.id, "-", s.number)
	read, write := []string{"GET", key}, []string{"SET", key, value}
	if s.key == 1 {
		read, write = []string{"HGET", key, "f"}, []string{"HSET", key, "f", value}
	}
	multi, exec := []string{"MULTI"}, []string{"EXEC"}
	if !s.writes {
		switch way := c.random.IntN(40); {
		case way == 0:
			return s, [][]string{multi, read, exec}
		case way < 10 && s.key == 0:
			return s, [][]string{{"MGET", c.cold, key}}
		}
		return s, [][]string{read}
	}
	s.value = value
	switch c.random.IntN(6) {
	case 0:
		s.value = ""
		return s, [][]string{{"DEL", c.cold, key}}
	case 1:
		s.expires = true
		return s, [][]string{multi, write, {"PEXPIRE", key, strconv.FormatInt(historyTTL.Milliseconds(), 10)}, exec}
	case 2: // The script declares another key with the same tag.
		script := "redis.call('DEL', ARGV[2]) return redis.call(unpack(ARGV))"
		return s, [][]string{append([]string{"EVAL", script, "1", key + ":other"}, write...)}
	case 3:
		if s.key == 0 {
			return s, [][]string{write}
		}
	}
	return s, [][]string{multi, {"DEL", key}, write, exec}
}

func (c *historyClient) runBatch(began time.Time) error {
	var batch []step
	var lengths []int
	var wire []byte
	for range 1 + c.random.IntN(12) {
		s, commands := c.next()
		batch, lengths = append(batch, s), append(lengths, len(commands))
		for _, command := range commands {
			wire = resp.AppendCommand(wire, command...)
		}
	}
	call := time.Since(began)
	if _, err := c.conn.Write(wire); err != nil {
		return err
	}
	for i, s := range batch {
		var reply resp.Value
		for range lengths[i] {
			var err error
			if reply, err = c.conn.Receive(); err != nil || reply.Err() != nil {
				return fmt.Errorf("got %q, %w", reply.Raw, err)
			}
		}
		if count := len(reply.Elements); count > 0 {
			reply = reply.Elements[count-1]
		}
		if s.call, s.done = call, time.Since(began); !s.writes {
			s.value = reply.String()
		}
		c.steps = append(c.steps, s)
	}
	return nil
}

// recordHistory runs clients while keys heat and cool, copies are evicted, and the
// shards that hold only copies stall and die.
func recordHistory(t *testing.T, f *Fixture, rounds int) []step {
	keys := [2]string{f.TaggedKeyOn(0, "string"), f.TaggedKeyOn(0, "hash")}
	var (
		clients [historyClients]historyClient
		group   sync.WaitGroup
		stop    atomic.Bool
		batches atomic.Int64
		began   = time.Now()
		cold    = f.KeyOn(1, "cold")
	)
	for id := range clients {
		conn, err := resp.Dial(context.Background(), "tcp", f.Address())
		if err == nil && id%2 == 1 {
			_, err = conn.Do("HELLO", "3")
		}
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		clients[id] = historyClient{id: id, conn: conn, random: rand.New(rand.NewPCG(1, uint64(id))), keys: keys, cold: cold}
		group.Go(func() {
			for ; !stop.Load(); batches.Add(1) {
				if err := clients[id].runBatch(began); err != nil {
					t.Errorf("client %d: %v", id, err)
					return
				}
			}
		})
	}
	traffic := func() {
		from := batches.Load()
		testkit.Eventually(t, "the clients go on", func() bool { return batches.Load() > from+60 || t.Failed() })
	}
	evictor := f.DialShard(2)
	evictor.Expect(OK, "SELECT", "15")
	for round := range rounds {
		f.Pin(keys[round%2])
		traffic()
		f.Pin(keys[:]...)
		traffic()
		for range 5 {
			evictor.Expect(OK, "FLUSHDB")
			traffic()
		}
		if round%2 == 0 {
			f.Relays[3].Stall()
			traffic()
			f.Relays[3].Resume()
		} else {
			f.Relays[3].Down()
			traffic()
			f.Relays[3].Up()
		}
		traffic()
		f.Pin()
	}
	stop.Store(true)
	group.Wait()
	var steps []step
	for id := range clients {
		steps = append(steps, clients[id].steps...)
	}
	return steps
}

// ignoreWrites reaches into the server, which has no way to be broken on purpose.
func ignoreWrites(server *proxy.Server) {
	(*hot.Manager)(reflect.ValueOf(server).Elem().FieldByName("hot").UnsafePointer()).IgnoreWrites()
}

func TestAHotKeysHistoryIsLinearizable(t *testing.T) {
	t.Parallel()
	for _, mode := range []hotkey.Mode{hotkey.Split, hotkey.Cache} {
		t.Run(mode.String(), func(t *testing.T) {
			OverBothKinds(t, func(t *testing.T, kind ShardKind) {
				f := Start(t, kind, WithRelays, WithHotKeys(OnlyPinned(mode)))
				steps := recordHistory(t, f, 4)
				stats := f.Stats().HotKeys
				t.Logf("%d steps, %+v", len(steps), stats)
				if stats.CopyReads+stats.CacheReads == 0 || mode == hotkey.Split && stats.Fallbacks == 0 {
					t.Errorf("the history missed a path: %+v", stats)
				}
				if !linearizable(t, steps, 2) {
					t.Error("the history is not linearizable")
				}
			})
			t.Run("not without invalidation", func(t *testing.T) {
				f := Prepare(t, OwnStore, WithRelays, WithHotKeys(OnlyPinned(mode)))
				f.BeforeServing = ignoreWrites
				f.Serve()
				if linearizable(t, recordHistory(t, f, 1), 2) {
					t.Error("the checker has missed stale reads")
				}
			})
		})
	}
}
