package test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"keyway/internal/testkit"
)

// soak is clients of every kind, while events overlap with them and with each other.
//
// The seed decides what each client and each series of events does, and in which
// order. How they interleave is left to the machine.
type soak struct {
	*soakPool
	t     *testing.T
	seed  uint64
	tally *tally
	// ctx ends at the first violation.
	ctx   context.Context
	abort context.CancelFunc
	// chores run on the test's goroutine, which alone may use helpers that fail the test.
	chores  chan func()
	streams uint64
}

// KEYWAY_SOAK sets how long events go on, as in 20m. Without it each kind happens once.
// KEYWAY_SOAK_SEED picks them: an even one runs two proxies with etcd, an odd one a lone proxy.
func TestSoak(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("the proxies are processes, which the race detector does not see")
	}
	length, err := time.ParseDuration(cmp.Or(os.Getenv("KEYWAY_SOAK"), "0"))
	if err != nil {
		t.Fatalf("KEYWAY_SOAK: %v", err)
	}
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("KEYWAY_SOAK_SEED"), "0"), 10, 64)
	if err != nil {
		t.Fatalf("KEYWAY_SOAK_SEED: %v", err)
	}
	s := &soak{t: t, seed: seed, tally: newTally(), chores: make(chan func())}
	s.ctx, s.abort = context.WithCancel(t.Context())
	began := time.Now()
	t.Cleanup(func() { // It comes after the processes' logs.
		t.Logf("seed %d, %v\n%s", seed, time.Since(began).Round(time.Second), s.tally.summary(t.Failed()))
	})
	s.soakPool = startSoakPool(t, seed%2 == 0)
	defer func() {
		if t.Failed() {
			s.keepProfiles()
		}
	}()

	s.underLoad(nil)
	before := s.restingLevels()
	s.underLoad(func() { s.causeEvents(length) })
	s.expectEffects()
	s.expectLevels(before)
}

// underLoad runs every workload around during, and has each audit what it has left.
func (s *soak) underLoad(during func()) {
	var clients sync.WaitGroup
	working, stop := context.WithCancel(s.ctx)
	defer stop()
	for _, k := range s.proxies {
		for _, start := range []func(*soakClient) workload{newValues, newValues, newLists, newLists, newQueues, newQueues, newMessages, newMessages, newTransfers, newTransfers} {
			random := s.newRandom()
			c := s.newClient(random, k, fmt.Sprint("client", s.streams), s.streams%2 == 0)
			s.spawn(&clients, c.name, func() error { return c.work(working, start) })
		}
	}
	if during != nil {
		during()
	}
	stop()
	s.await(&clients)
}

// causeEvents returns once the pool is whole again, with as many shards as it had.
func (s *soak) causeEvents(length time.Duration) {
	var causes sync.WaitGroup
	end := time.Now().Add(length)
	for _, events := range slices.Concat(s.jobs(), s.serverFaults(), s.proxyFaults(), s.rudeClients(), s.hotKeys()) {
		random := s.newRandom()
		s.spawn(&causes, "events", func() error { return s.play(events, random, end) })
	}
	s.await(&causes)
	s.spawn(&causes, "the end", s.awaitRest)
	s.await(&causes)
}

// event returns once what it has done is over, or an error if that showed a violation.
type event struct {
	name  string
	cause func(*rand.Rand) error
}

// series is events that happen in turn, beside those of the other series.
type series struct {
	events []event
	// pause is the longest between two, after each has happened once.
	pause time.Duration
}

func (s *soak) play(series series, random *rand.Rand, end time.Time) error {
	for lap := 0; s.ctx.Err() == nil && (lap == 0 || time.Now().Before(end)); lap++ {
		for _, event := range series.events {
			if lap > 0 {
				if s.linger(random, 0, series.pause); s.ctx.Err() != nil {
					return nil
				}
			}
			if err := event.cause(random); err != nil {
				return fmt.Errorf("%s: %w", event.name, err)
			}
			s.tally.count(eventCounts, event.name, 1)
		}
	}
	return nil
}

func (s *soak) newRandom() *rand.Rand {
	s.streams++
	return rand.New(rand.NewPCG(s.seed, s.streams))
}

// spawn ends the soak if work fails. What fails after that is only its wake.
func (s *soak) spawn(group *sync.WaitGroup, name string, work func() error) {
	group.Go(func() {
		if err := work(); err != nil && s.ctx.Err() == nil {
			s.violated(name, err)
			s.abort()
		}
	})
}

func (s *soak) violated(witness string, err error) {
	s.tally.conclude(fmt.Sprintf("VIOLATION at %s, %s: %v", time.Now().Format(momentLayout), witness, err))
	s.t.Fail()
}

// await does the chores until a group has ended.
func (s *soak) await(group *sync.WaitGroup) {
	ended := make(chan struct{})
	go func() {
		group.Wait()
		close(ended)
	}()
	for {
		select {
		case chore := <-s.chores:
			chore()
		case <-ended:
			if s.t.Failed() {
				s.t.FailNow()
			}
			return
		}
	}
}

func (s *soak) haveDone(chore func()) {
	done := make(chan struct{})
	select {
	case s.chores <- func() { defer close(done); chore() }:
		<-done
	case <-s.ctx.Done():
	}
}

// linger is how long a fault lasts, or the quiet between two. Nothing waits for a result by it.
func (s *soak) linger(random *rand.Rand, least, most time.Duration) {
	select {
	case <-time.After(least + time.Duration(random.Int64N(int64(most-least)))):
	case <-s.ctx.Done():
	}
}

// persist repeats an attempt that other events may thwart, for as long as [testkit.Patience].
func (s *soak) persist(what string, attempt func() error) error {
	for deadline := time.Now().Add(testkit.Patience); ; time.Sleep(20 * time.Millisecond) {
		err := attempt()
		if err == nil {
			return nil
		}
		if s.ctx.Err() != nil || time.Now().After(deadline) {
			return fmt.Errorf("gave up waiting until %s: %w", what, err)
		}
	}
}

func pick[Item any](random *rand.Rand, items ...Item) Item { return items[random.IntN(len(items))] }
