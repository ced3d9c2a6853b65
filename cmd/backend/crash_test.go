package main

import (
	"cmp"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

const writers = 4

// serveLoaded is serve for a store that may have files to load first.
func serveLoaded(t *testing.T, args ...string) (*testkit.Process, *testkit.Conn) {
	process, c := serve(t, args...)
	testkit.Eventually(t, "the data to load", func() bool { return c.Do("PING").Err() == nil })
	return process, c
}

// writer appends 0, 1, 2 and so on to a list of its own. The same transaction counts
// all writers' elements, which gives each its place in one history.
type writer struct {
	list   string
	length int64
	// places holds those of the acknowledged elements from length on.
	places []int64
}

func (w *writer) run(c *testkit.Conn, acknowledged *atomic.Int64) {
	const batch = 8
	for next := w.length; ; {
		var requests []byte
		for range batch {
			for _, args := range [][]string{{"MULTI"}, {"INCR", "total"}, {"RPUSH", w.list, strconv.FormatInt(next, 10)}, {"EXEC"}} {
				requests = resp.AppendCommand(requests, args...)
			}
			next++
		}
		if _, err := c.Write(requests); err != nil {
			return
		}
		for range 4 * batch {
			reply, err := c.TryReceive()
			if err != nil {
				return
			}
			if len(reply.Elements) > 0 {
				w.places = append(w.places, reply.Elements[0].Int)
				acknowledged.Add(1)
			}
		}
	}
}

// expectPrefix checks that the store holds the history up to some place, and returns
// how many acknowledged writes lie beyond it.
func expectPrefix(t *testing.T, c *testkit.Conn, all []*writer) (lost int) {
	t.Helper()
	total, _ := strconv.ParseInt(c.Do("GET", "total").String(), 10, 64)
	var sum int64
	for _, w := range all {
		elements := c.Do("LRANGE", w.list, "0", "-1").Elements
		for index, element := range elements {
			if element.String() != strconv.Itoa(index) {
				t.Fatalf("%s has %s at %d", w.list, element, index)
			}
		}
		length := int64(len(elements))
		if length < w.length {
			t.Fatalf("%s has shrunk from %d to %d", w.list, w.length, length)
		}
		for index, place := range w.places {
			if isThere := w.length+int64(index) < length; isThere != (place <= total) {
				t.Fatalf("the history ends at %d, but for the write at %d to be there is %v", total, place, isThere)
			} else if !isThere {
				lost++
			}
		}
		w.length, w.places, sum = length, nil, sum+length
	}
	if sum != total {
		t.Fatalf("a transaction is torn: the lists have %d elements, and the count is %d", sum, total)
	}
	return lost
}

// KEYWAY_CRASH_ROUNDS sets the number of rounds for each policy.
func TestKillingTheStoreLosesNothingAcknowledgedOrLeavesAPrefix(t *testing.T) {
	t.Parallel()
	rounds, err := strconv.Atoi(cmp.Or(os.Getenv("KEYWAY_CRASH_ROUNDS"), "6"))
	if err != nil {
		t.Fatal(err)
	}
	for _, policy := range []string{"always", "everysec"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			dir, random := t.TempDir(), rand.New(rand.NewPCG(6, uint64(len(policy))))
			var all []*writer
			for number := range writers {
				all = append(all, &writer{list: "list" + strconv.Itoa(number)})
			}
			args := []string{"--dir", dir, "--appendonly", "yes", "--appendfsync", policy}
			process, c := serveLoaded(t, args...)
			const ballast = "for i = 1, 30000 do redis.call('SET', i, i) redis.call('HSET', 'large', i, i) end"
			c.Do("EVAL", ballast, "0")
			c.Expect("+OK\r\n", "SAVE")
			interrupted := map[string]int{}
			for round := range rounds {
				task := []string{"BGREWRITEAOF", "BGSAVE", "PING"}[round%3]
				killUnderLoad(t, process, c, all, task, random)
				if hasDrafts(dir) {
					interrupted[task]++
				}
				process, c = serveLoaded(t, args...)
				if lost := expectPrefix(t, c, all); lost > 0 && policy == "always" {
					t.Fatalf("round %d has lost %d acknowledged writes", round, lost)
				}
				c.Expect(":30000\r\n", "HLEN", "large")
			}
			t.Logf("%d rounds and %s writes; killed in the middle of: %v", rounds, c.Do("GET", "total"), interrupted)
			process.Kill()
			_, c = serveLoaded(t, "--dir", dir) // The latest whole snapshot is of one moment too.
			for _, w := range all {
				w.length = 0
			}
			expectPrefix(t, c, all)
		})
	}
}

func killUnderLoad(t *testing.T, process *testkit.Process, c *testkit.Conn, all []*writer, task string, random *rand.Rand) {
	var running sync.WaitGroup
	var acknowledged atomic.Int64
	for _, w := range all {
		conn := testkit.Dial(t, c.RemoteAddr().String())
		running.Go(func() {
			defer conn.Close()
			w.run(conn, &acknowledged)
		})
	}
	// Asking the store paces the wait, and is quicker than any sleep.
	await := func(writes int64) {
		for goal := acknowledged.Load() + writes; acknowledged.Load() < goal; {
			c.Do("PING")
		}
	}
	await(100)
	if err := c.Do(task).Err(); err != nil {
		t.Fatal(err)
	}
	await(random.Int64N(16 << random.IntN(9)))
	process.Kill()
	running.Wait()
	c.Close()
}

func hasDrafts(dir string) bool {
	saves, _ := filepath.Glob(filepath.Join(dir, "temp-*"))
	rewrites, _ := filepath.Glob(filepath.Join(dir, "appendonlydir", "temp-*"))
	return len(saves)+len(rewrites) > 0
}

func TestAFolderIsLockedAgainstASecondProcessUntilTheFirstDies(t *testing.T) {
	t.Parallel()
	args := []string{"--dir", t.TempDir(), "--appendonly", "yes"}
	first, _ := serveLoaded(t, args...)
	expectExit(t, start(t, append(args, "--port", strconv.Itoa(testkit.FreePort(t)))...), 1, "in use by another store")
	first.Kill()
	serveLoaded(t, args...)
}

func TestAScriptThatAShutdownCutsShortLeavesNothingInTheFiles(t *testing.T) {
	t.Parallel()
	args := []string{"--dir", t.TempDir(), "--appendonly", "yes", "--save", "3600 1", "--busy-reply-threshold", "1"}
	process, c := serveLoaded(t, args...)
	c.Expect("+OK\r\n", "SET", "before", "v")
	testkit.Dial(t, c.RemoteAddr().String()).Send("EVAL", "redis.call('SET', 'half', 'v') while true do end", "0")
	testkit.Eventually(t, "the script to run", func() bool { return strings.HasPrefix(c.Do("PING").String(), "BUSY") })
	process.Signal(syscall.SIGTERM)
	expectExit(t, process, 0, "")
	_, c = serveLoaded(t, args...)
	c.Expect("*1\r\n$6\r\nbefore\r\n", "KEYS", "*")
}
