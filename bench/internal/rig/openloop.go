package rig

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"keyway/internal/redis/resp"
)

// Arrivals is an open-loop load: batches leave at the times of a Poisson process,
// whether or not earlier ones have been answered. A latency counts from the time at which
// the batch was due, so that all queueing shows, in this program too.
type Arrivals struct {
	RequestsPerSecond, Clients int
	// Pipeline is the number of requests in a batch.
	Pipeline int
	Span     time.Duration
	// Append adds one request.
	Append func(dst []byte, random *rand.Rand) []byte
}

const drainTimeout = time.Minute

// Offer runs the load against the server. Any error or miss fails it.
func (s *Server) Offer(ctx context.Context, load Arrivals) (Sample, error) {
	// With one processor, replies would wait unread while the sender sleeps in the kernel.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	random := rand.New(rand.NewPCG(1, 0))
	schedule, clients := load.schedule(random), make([]*openClient, load.Clients)
	for i := range clients {
		conn, err := net.Dial("tcp", s.Address())
		if err != nil {
			return Sample{}, err
		}
		defer conn.Close()
		clients[i] = &openClient{Conn: conn}
	}
	for _, batch := range schedule {
		clients[batch.client].due = append(clients[batch.client].due, batch.due)
	}

	var took time.Duration
	requests := len(schedule) * load.Pipeline
	sample, err := s.account(requests, func() error {
		began := time.Now()
		running, ctx := errgroup.WithContext(ctx)
		for _, c := range clients {
			_ = c.SetDeadline(began.Add(load.Span + drainTimeout)) // If it is closed, reading says so.
			context.AfterFunc(ctx, func() { c.Close() })
			running.Go(func() error { return c.receive(began, load.Pipeline) })
		}
		running.Go(func() error { return load.send(began, schedule, clients, random) })
		defer func() { took = time.Since(began) }()
		return running.Wait()
	})
	var latencies []time.Duration
	for _, c := range clients {
		latencies = append(latencies, c.latencies...)
	}
	sample.RequestsPerSecond = float64(requests) / took.Seconds()
	sample.P50Milliseconds, sample.P99Milliseconds = Milliseconds(Percentile(latencies, 50)), Milliseconds(Percentile(latencies, 99))
	return sample, err
}

type arrival struct {
	due    time.Duration
	client int
}

func (a Arrivals) schedule(random *rand.Rand) (batches []arrival) {
	meanGap := float64(time.Second) * float64(a.Pipeline) / float64(a.RequestsPerSecond)
	for due := time.Duration(0); due < a.Span; due += time.Duration(random.ExpFloat64() * meanGap) {
		batches = append(batches, arrival{due, random.IntN(a.Clients)})
	}
	return batches
}

func (a Arrivals) send(began time.Time, schedule []arrival, clients []*openClient, random *rand.Rand) error {
	var requests []byte
	for _, batch := range schedule {
		requests = requests[:0]
		for range a.Pipeline {
			requests = a.Append(requests, random)
		}
		// Go's timers would round a short wait up to a millisecond.
		for wait := batch.due - time.Since(began); wait > 0; wait = batch.due - time.Since(began) {
			_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(wait))), nil) // A signal only ends it early.
		}
		if _, err := clients[batch.client].Write(requests); err != nil {
			return err
		}
	}
	return nil
}

type openClient struct {
	net.Conn
	due, latencies []time.Duration // of its batches
}

// receive only frames replies, so that it is not the bottleneck.
func (c *openClient) receive(began time.Time, pipeline int) error {
	const readBytes = 64 << 10
	var framer resp.ReplyFramer
	var buffer, held []byte
	for answered := 0; answered < len(c.due)*pipeline; {
		size, err := framer.Frame(held)
		switch {
		case err != nil:
			return err
		case size == 0:
			buffer = slices.Grow(append(buffer[:0], held...), readBytes)
			if size, err = c.Read(buffer[len(buffer):cap(buffer)]); err != nil {
				return err
			}
			held = buffer[:len(buffer)+size]
		case resp.IsError(held), bytes.HasPrefix(held, []byte("$-1")):
			return fmt.Errorf("a request got %q", held[:size])
		default:
			if held, answered = held[size:], answered+1; answered%pipeline == 0 {
				c.latencies = append(c.latencies, time.Since(began)-c.due[len(c.latencies)])
			}
		}
	}
	return nil
}
