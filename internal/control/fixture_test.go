package control_test

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"keyway/conf"
	"keyway/internal/control"
	"keyway/internal/control/planning"
	"keyway/internal/control/state"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
	"keyway/proxy"
)

func TestMain(m *testing.M) {
	testkit.RunMoreInParallel()
	m.Run()
}

// node is a proxy with its control plane, put together as the program does.
type node struct {
	*control.Pool
	t                *testing.T
	plane            *control.Plane
	dataDir, address string
	stop             func()
}

// poolOf spells a config with one pool, whose shards are named a, b, c and so on.
func poolOf(addresses ...string) string {
	text := "pools:\n  - name: main\n    shards:\n"
	for i, address := range addresses {
		text += fmt.Sprintf("      - {name: %c, primary: %s}\n", 'a'+i, address)
	}
	return text
}

func start(t *testing.T, config string) *node {
	t.Helper()
	driver := testkit.IODriver(t)
	n := &node{t: t, dataDir: t.TempDir(), address: testkit.FreeAddress(t)}
	logger := slog.New(slog.NewTextHandler(t.Output(), nil))
	var err error
	if n.plane, err = control.Open(t.Context(), n.load(config), "", nil, logger); err != nil {
		t.Fatal(err)
	}
	options := n.plane.ProxyOptions()
	options.IODriver = driver
	server, err := proxy.New(options)
	if err != nil {
		n.plane.Close()
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- server.Serve(ctx) }()
	n.plane.Start(server)
	n.Pool = n.plane.Pools()[0]
	n.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-served; err != nil {
			t.Errorf("Serve: %v", err)
		}
		n.plane.Close()
	})
	t.Cleanup(n.stop)
	return n
}

func (n *node) load(config string) *conf.Config {
	n.t.Helper()
	path := filepath.Join(n.t.TempDir(), "keyway.yaml")
	storetest.PutFile(n.t, path, strings.Replace(config, "name: main\n", "name: main\n    listen: "+n.address+"\n", 1))
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	conf.AddFlags(flags)
	if err := flags.Parse([]string{"--config", path, "--data-dir", n.dataDir, "--loops", "2"}); err != nil {
		n.t.Fatal(err)
	}
	loaded, err := conf.Load(flags)
	if err != nil {
		n.t.Fatal(err)
	}
	return loaded
}

func (n *node) addShard(name, address string) (job uint64) {
	n.t.Helper()
	job, _, err := n.Move(n.t.Context(), planning.Change{Add: &planning.AddShard{Name: name, Address: address}}, nil)
	if err != nil {
		n.t.Fatal(err)
	}
	return job
}

// expectEnd waits for a job, which must end with a problem, or with none for "".
func (n *node) expectEnd(job uint64, problem string) {
	n.t.Helper()
	if outcome, ended := n.AwaitEnd(n.t.Context(), job, testkit.Patience).Outcome(job); !ended || outcome.Problem != problem {
		n.t.Fatalf("job %d: ended is %v with the problem %q, want %q", job, ended, outcome.Problem, problem)
	}
}

func (n *node) await(what string, condition func(state.View) bool) {
	n.t.Helper()
	testkit.Eventually(n.t, what, func() bool { return condition(n.View()) })
}

func (n *node) expectShards(want ...string) {
	n.t.Helper()
	if err := n.Sync(n.t.Context()); err != nil || !slices.Equal(n.Placement().Shards(), want) {
		n.t.Fatalf("the shards are %q, want %q (%v)", n.Placement().Shards(), want, err)
	}
}

const lists = 40

// traffic pushes rising numbers onto lists, so that a lost, doubled or reordered write shows.
type traffic struct {
	t    *testing.T
	stop func()
	// acknowledged counts the writes that were answered without an error.
	acknowledged atomic.Int64
	// failed has the error of each number whose write may or may not have been applied.
	failed map[int]error
	sent   int
}

func listOf(number int) string { return "list:" + strconv.Itoa(number%lists) }

// startTraffic returns once every list exists.
func startTraffic(through *node) *traffic {
	t := through.t
	client, err := resp.Dial(t.Context(), "tcp", through.address)
	if err != nil {
		t.Fatal(err)
	}
	w := &traffic{t: t, failed: map[int]error{}}
	var stopped atomic.Bool
	var writer sync.WaitGroup
	writer.Go(func() {
		defer client.Close()
		for pace := time.Tick(time.Millisecond); !stopped.Load(); w.sent++ {
			<-pace
			if _, err := (resp.Session{Client: client, Timeout: testkit.Patience}).Do("RPUSH", listOf(w.sent), strconv.Itoa(w.sent)); err != nil {
				w.failed[w.sent] = err
			} else {
				w.acknowledged.Add(1)
			}
		}
	})
	w.stop = func() {
		stopped.Store(true)
		writer.Wait()
	}
	t.Cleanup(w.stop)
	w.awaitRound()
	return w
}

func (w *traffic) awaitRound() {
	w.t.Helper()
	goal := w.acknowledged.Load() + lists
	testkit.Eventually(w.t, "more writes are acknowledged", func() bool { return w.acknowledged.Load() >= goal })
}

// expectNoLoss ends the traffic after another round, and reads every list back.
func (w *traffic) expectNoLoss(through *node) {
	w.t.Helper()
	w.awaitRound()
	w.stop()
	w.expectLists(through)
}

// expectUndisturbed is expectNoLoss that also allows no error.
func (w *traffic) expectUndisturbed(through *node) {
	w.t.Helper()
	if w.expectNoLoss(through); len(w.failed) > 0 {
		w.t.Errorf("writes have failed: %v", w.failed)
	}
}

func (w *traffic) expectLists(through *node) {
	w.t.Helper()
	c := testkit.Dial(w.t, through.address)
	for list := range lists {
		stored := storetest.Texts(c.Do("LRANGE", listOf(list), "0", "-1"))
		var want []string
		for number := list; number < w.sent; number += lists {
			if text := strconv.Itoa(number); w.failed[number] == nil || slices.Contains(stored, text) {
				want = append(want, text)
			}
		}
		if !slices.Equal(stored, want) {
			w.t.Fatalf("%s is %v, want %v", listOf(list), stored, want)
		}
	}
}

// listsOn counts the traffic's keys on a server.
func listsOn(t *testing.T, address string) int {
	t.Helper()
	c := testkit.Dial(t, address)
	defer c.Close() // A move would take it for a foreign writer.
	return len(c.Do("KEYS", "list:*").Elements)
}
