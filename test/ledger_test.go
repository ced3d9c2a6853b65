package test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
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
	ledgerLists = 4
	// contestedLocks are the latest, which every locker tries for.
	contestedLocks = 200
)

// outcome is what a client was told of a write.
type outcome uint8

const (
	unknown outcome = iota
	acknowledged
	refused
)

// ledger is clients that append unique integers and take locks, under faults. They
// note what they were told, to be held against what the pool has in the end.
type ledger struct {
	t       *testing.T
	proxies []*keyway
	// prefix starts each key, and pause passes between a client's writes.
	prefix  string
	pause   time.Duration
	stop    context.CancelFunc
	clients sync.WaitGroup

	lastNumber, lastLock, progress atomic.Int64

	mutex    sync.Mutex
	outcomes map[int64]outcome
	// holders counts who has been granted each lock. None is ever released.
	holders map[int64]int
}

func startLedger(t *testing.T, proxies ...*keyway) *ledger {
	l := startLedgerOn(t, "", clientPause, proxies...)
	l.awaitProgress()
	return l
}

func startLedgerOn(t *testing.T, prefix string, pause time.Duration, proxies ...*keyway) *ledger {
	l := &ledger{t: t, proxies: proxies, prefix: prefix, pause: pause, outcomes: map[int64]outcome{}, holders: map[int64]int{}}
	ctx, stop := context.WithCancel(t.Context())
	l.stop = stop
	for seed, k := range proxies {
		for _, write := range []func(*rand.Rand, *resp.Client) error{l.append, l.append, l.lock} {
			l.clients.Go(func() { l.keepWriting(ctx, k.address, rand.New(rand.NewPCG(uint64(seed), 0)), write) })
		}
	}
	t.Cleanup(l.clients.Wait)
	return l
}

// keepWriting connects again whenever its proxy has been killed.
func (l *ledger) keepWriting(ctx context.Context, address string, random *rand.Rand, write func(*rand.Rand, *resp.Client) error) {
	for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		client, err := resp.Dial(ctx, "tcp", address)
		if err != nil {
			continue
		}
		for ; err == nil && ctx.Err() == nil; time.Sleep(l.pause) {
			if err = client.SetDeadline(time.Now().Add(testkit.Patience)); err == nil {
				err = write(random, client)
			}
		}
		client.Close()
	}
}

func (l *ledger) append(_ *rand.Rand, client *resp.Client) error {
	number := l.lastNumber.Add(1)
	reply, err := client.Do("RPUSH", fmt.Sprint(l.prefix, "list:", number%ledgerLists), fmt.Sprint(number))
	l.mutex.Lock()
	defer l.mutex.Unlock()
	switch {
	case err == nil:
		l.outcomes[number] = acknowledged
		l.progress.Add(1)
	case reply.Err() == nil:
		l.outcomes[number] = unknown
		return err
	case strings.Contains(reply.String(), "may have been applied"):
		l.outcomes[number] = unknown
	default:
		l.outcomes[number] = refused
	}
	return nil
}

func (l *ledger) lock(random *rand.Rand, client *resp.Client) error {
	lock := l.lastLock.Add(1)
	if random.IntN(2) == 0 {
		lock -= random.Int64N(contestedLocks)
	}
	return l.tryLock(client, lock)
}

func (l *ledger) tryLock(client *resp.Client, lock int64) error {
	reply, err := client.Do("SET", fmt.Sprint(l.prefix, "lock:", lock), "held", "NX")
	if string(reply.Raw) == ok {
		l.mutex.Lock()
		defer l.mutex.Unlock()
		l.holders[lock]++
	}
	if reply.Err() != nil {
		return nil
	}
	return err
}

func (l *ledger) awaitProgress() {
	l.t.Helper()
	awaitProgress(l.t, l)
}

func awaitProgress(t *testing.T, ledgers ...*ledger) {
	t.Helper()
	goals := make([]int64, len(ledgers))
	for i, l := range ledgers {
		goals[i] = l.progress.Load() + 100
	}
	for i, l := range ledgers {
		testkit.Eventually(t, "writes are acknowledged", func() bool { return l.progress.Load() >= goals[i] })
	}
}

// balance sums up what clients were told, and how much of it has proved false.
type balance struct{ acknowledged, lost, inDoubt, refused, locks, heldTwice int }

func (a balance) plus(b balance) balance {
	return balance{a.acknowledged + b.acknowledged, a.lost + b.lost, a.inDoubt + b.inDoubt, a.refused + b.refused, a.locks + b.locks, a.heldTwice + b.heldTwice}
}

func (a balance) String() string {
	return fmt.Sprintf("%d writes acknowledged, %d of them lost; %d in doubt, %d refused; %d locks, %d granted twice or lost",
		a.acknowledged, a.lost, a.inDoubt, a.refused, a.locks, a.heldTwice)
}

// settle stops the clients, checks what holds under any setting, and sums up the
// loss. With lossless, there may be none.
func (l *ledger) settle(lossless bool) (summary balance) {
	l.t.Helper()
	l.stop()
	l.clients.Wait()
	c, found := l.proxies[0].dial(), map[int64]int{}
	for list := range ledgerLists {
		for _, element := range c.Do("LRANGE", fmt.Sprint(l.prefix, "list:", list), "0", "-1").Elements {
			number, _ := strconv.ParseInt(element.String(), 10, 64)
			if found[number]++; found[number] > 1 || l.outcomes[number] == refused {
				l.t.Errorf("%d is there %d times; its client was told %d", number, found[number], l.outcomes[number])
			}
		}
	}
	var counts [refused + 1]int
	var lost, heldTwice int
	for number, told := range l.outcomes {
		if counts[told]++; told == acknowledged && found[number] == 0 {
			lost++
		}
	}
	for locks := range slices.Chunk(slices.Collect(maps.Keys(l.holders)), 1000) {
		command := []string{"MGET"}
		for _, lock := range locks {
			command = append(command, fmt.Sprint(l.prefix, "lock:", lock))
		}
		values := c.Do(command...)
		for i, lock := range locks {
			if l.holders[lock] > 1 || values.At(i).String() != "held" { // Then the next to ask would get it too.
				heldTwice++
			}
		}
	}
	summary = balance{counts[acknowledged], lost, counts[unknown], counts[refused], len(l.holders), heldTwice}
	if lossless && lost+heldTwice > 0 {
		l.t.Error(summary)
	}
	return summary
}
