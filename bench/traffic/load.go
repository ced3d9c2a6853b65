package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"keyway/bench/internal/rig"
	"keyway/internal/redis/resp"
)

// warmUp outlasts connecting and a limit's burst.
const warmUp = 500 * time.Millisecond

// client sends one batch of GETs again and again. It only frames the replies, so that it is not the bottleneck.
type client struct {
	net.Conn
	batch  []byte
	depth  int
	buffer []byte
}

func dial(address string, depth int) (*client, error) {
	conn, err := net.Dial("tcp", address)
	c := &client{Conn: conn, depth: depth, buffer: make([]byte, 0, 64<<10)}
	for range depth {
		c.batch = resp.AppendCommand(c.batch, "GET", rig.Key(rand.IntN(keyCount)))
	}
	return c, err
}

// exchange returns how many requests were served, and their bytes with their replies'.
// Any error other than a rate limit's fails it.
func (c *client) exchange() (served, servedBytes int, err error) {
	if _, err := c.Write(c.batch); err != nil {
		return 0, 0, err
	}
	var framer resp.ReplyFramer
	for held, missing := c.buffer, c.depth; missing > 0; {
		size, err := framer.Frame(held)
		switch {
		case size == 0 && err == nil:
			held = append(c.buffer, held...)
			size, err = c.Read(held[len(held):cap(held)])
			held = held[:len(held)+size]
		case err != nil:
		case !resp.IsError(held):
			served, servedBytes = served+1, servedBytes+size+len(c.batch)/c.depth
			fallthrough
		case bytes.HasPrefix(held, []byte("-ERR rate limit")):
			held, missing = held[size:], missing-1
		default:
			err = fmt.Errorf("a GET got %q", held[:size])
		}
		if err != nil {
			return 0, 0, err
		}
	}
	return served, servedBytes, nil
}

// throughput is what was served in a second.
type throughput struct{ requests, bytes float64 }

// flood has clients send as fast as they are answered, for as long as measure takes.
func flood(ctx context.Context, address string, clients, depth int, measure func() error) (throughput, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var requests, bytes atomic.Int64
	var running errgroup.Group
	for range clients {
		running.Go(func() error {
			c, err := dial(address, depth)
			if err != nil {
				return err
			}
			defer c.Close()
			for err == nil && ctx.Err() == nil {
				var served, servedBytes int
				served, servedBytes, err = c.exchange()
				requests.Add(int64(served))
				bytes.Add(int64(servedBytes))
			}
			return err
		})
	}
	time.Sleep(warmUp)
	requests.Store(0)
	bytes.Store(0)
	began := time.Now()
	err := measure()
	seconds := time.Since(began).Seconds()
	result := throughput{float64(requests.Load()) / seconds, float64(bytes.Load()) / seconds}
	if err == nil {
		err = ctx.Err()
	}
	stop()
	if failure := running.Wait(); failure != nil {
		return result, failure
	}
	return result, err
}
