package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"keyway/bench/internal/rig"
	"keyway/internal/redis/resp"
)

const coldKeys = 100_000

// load is clients that each send a request as soon as the last is answered.
type load struct {
	clients int
	next    func(*rand.Rand) []string
	// check, unless nil, sees each reply, one at a time.
	check func(reply []byte)

	mutex     sync.Mutex
	latencies []time.Duration
}

// skewed sends nine reads in ten as given, and the rest to any of many keys.
func skewed(clients int, read ...string) *load {
	return &load{clients: clients, next: func(random *rand.Rand) []string {
		if random.IntN(10) > 0 {
			return read
		}
		return []string{"GET", rig.Key(random.IntN(coldKeys))}
	}}
}

// during runs the load for as long as measure takes. Any error reply fails it.
func (l *load) during(ctx context.Context, address string, measure func() error) error {
	return l.spreadDuring(ctx, []string{address}, measure)
}

// spreadDuring gives each address as many of the clients.
func (l *load) spreadDuring(ctx context.Context, addresses []string, measure func() error) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var clients errgroup.Group
	for id := range l.clients {
		clients.Go(func() error {
			return l.runClient(ctx, addresses[id%len(addresses)], rand.New(rand.NewPCG(uint64(id), 0)))
		})
	}
	err := measure()
	stop()
	if failure := clients.Wait(); failure != nil {
		return failure
	}
	return err
}

// runClient only frames replies, so that big ones do not make it the bottleneck.
func (l *load) runClient(ctx context.Context, address string, random *rand.Rand) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	var request, reply []byte
	for ctx.Err() == nil {
		request, reply = resp.AppendCommand(request[:0], l.next(random)...), reply[:0]
		sent := time.Now()
		_, err := conn.Write(request)
		var framer resp.ReplyFramer
		for size := 0; size == 0 && err == nil; {
			reply = slices.Grow(reply, 4<<10)
			if size, err = conn.Read(reply[len(reply):cap(reply)]); err == nil {
				reply = reply[:len(reply)+size]
				size, err = framer.Frame(reply)
			}
		}
		if err != nil || resp.IsError(reply) {
			return fmt.Errorf("%q got %.100q: %w", request, reply, err)
		}
		l.mutex.Lock()
		if l.latencies = append(l.latencies, time.Since(sent)); l.check != nil {
			l.check(reply)
		}
		l.mutex.Unlock()
	}
	return nil
}

// observe returns the rate and the p99 of the requests answered in the next span.
func (l *load) observe(span time.Duration) (perSecond float64, p99 time.Duration) {
	l.mutex.Lock()
	l.latencies = nil
	l.mutex.Unlock()
	time.Sleep(span)
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return float64(len(l.latencies)) / span.Seconds(), percentile(l.latencies, 99)
}

func percentile(values []time.Duration, rank int) time.Duration {
	return rig.Percentile(values, rank).Round(10 * time.Microsecond)
}
