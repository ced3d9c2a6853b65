package main

import (
	"context"
	"errors"
	"os"
	"time"

	"keyway/bench/internal/rig"
	"keyway/internal/redis/resp"
)

const pollInterval = 20 * time.Millisecond

// server is a running redis-server or keyway-backend, with a connection to it.
type server struct {
	*resp.Client
	process *rig.Server
}

// withServers runs measure on a fresh Redis and a fresh store.
func (b *bench) withServers(ctx context.Context, measure func(redis, store *server) error, settings ...string) error {
	redis, err := b.start(ctx, "redis-server", settings)
	if err != nil {
		return err
	}
	defer redis.stop()
	store, err := b.start(ctx, b.store, settings)
	if err != nil {
		return err
	}
	defer store.stop()
	return measure(redis, store)
}

// onEach is withServers for a measurement of one server at a time.
func onEach[T any](ctx context.Context, b *bench, measure func(*server) (T, error), settings ...string) (ofRedis, ofStore T, err error) {
	err = b.withServers(ctx, func(redis, store *server) (err error) {
		if ofRedis, err = measure(redis); err == nil {
			redis.stop() // It may still be busy freeing memory.
			ofStore, err = measure(store)
		}
		return err
	}, settings...)
	return ofRedis, ofStore, err
}

func (b *bench) start(ctx context.Context, program string, settings []string) (*server, error) {
	port, err := rig.FreePort()
	if err != nil {
		return nil, err
	}
	s, args := new(server), []string{"--bind", "127.0.0.1", "--port", port, "--save", ""}
	if s.process, err = b.rig.Start(ctx, rig.MeasuredCore, port, program, append(args, settings...)...); err != nil {
		return nil, err
	}
	s.Client, err = s.dial(ctx)
	return s, err
}

// startIn gives a server a folder of its own.
func (b *bench) startIn(ctx context.Context, program string, settings ...string) (s *server, dir string, err error) {
	if dir, err = os.MkdirTemp(b.rig.Dir, "data"); err == nil {
		s, err = b.start(ctx, program, append(settings, "--dir", dir))
	}
	return s, dir, err
}

func (s *server) dial(ctx context.Context) (*resp.Client, error) {
	return resp.Dial(ctx, "tcp", s.process.Address())
}

// stop may be called again.
func (s *server) stop() {
	s.Close()
	s.process.Stop()
}

// cpuSecondsOf returns the time that all the server's threads spend during work.
func (s *server) cpuSecondsOf(work func() error) (float64, error) {
	before, err := s.process.CPUTime()
	if err = errors.Join(err, work()); err != nil {
		return 0, err
	}
	after, err := s.process.CPUTime()
	return (after - before).Seconds(), err
}

// load sends count commands as a pipelining client would.
func (s *server) load(count int, command func(number int) []string) error {
	const depth = 64
	return rig.Pipeline(s.Client, count, depth, command)
}

func setKey(number int) []string { return []string{"SET", rig.Key(number), rig.Value64} }
