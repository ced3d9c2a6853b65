package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hibiken/asynq"
	"golang.org/x/sync/errgroup"

	"keyway/bench/internal/rig"
)

const (
	release     = "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0"
	concurrency = 20
	asynqJobs   = 4000
	bullJobs    = 2000
)

func (b *bench) lock(ctx context.Context) error {
	for _, pipeline := range []int{1, 16} {
		sides, err := b.poolSides(ctx, "", false, func(ctx context.Context, proxy *rig.Server) (float64, error) {
			digest, err := rig.Ask(ctx, proxy.Address(), "SCRIPT", "LOAD", release)
			if err != nil {
				return 0, err
			}
			load := rig.Load{Args: []string{"EVALSHA", digest.String(), "1", "lock:__rand_int__", "token"}, Clients: 50, Pipeline: pipeline, Requests: 25_000 * (pipeline/4 + 2), Keys: 100_000}
			sample, err := proxy.Measure(ctx, load)
			return 1e6 / sample.CPUMicroseconds, err
		})
		if err == nil {
			err = b.compare(ctx, fmt.Sprint("a lock's release, pipeline ", pipeline), "requests a CPU-second", sides)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// withRedis puts a side for one Redis ahead of the pools'.
func (b *bench) withRedis(ctx context.Context, what string, measure func(context.Context, *rig.Server) (float64, error)) ([]side, error) {
	redis, err := b.startRedis(ctx, true)
	if err != nil {
		return nil, err
	}
	sides, err := b.poolSides(ctx, what, true, measure)
	return slices.Insert(sides, 0, side{"one Redis", func(ctx context.Context) (float64, error) { return measure(ctx, redis) }}), err
}

func (b *bench) asynq(ctx context.Context) error {
	sides, err := b.withRedis(ctx, "", runAsynq)
	if err != nil {
		return err
	}
	return b.compare(ctx, "asynq", "jobs a second", sides)
}

// runAsynq adds the jobs and then works them off, since a server that finds its queue empty sleeps.
func runAsynq(ctx context.Context, server *rig.Server) (float64, error) {
	connection := asynq.RedisClientOpt{Addr: server.Address()}
	client, worker := asynq.NewClient(connection), asynq.NewServer(connection, asynq.Config{Concurrency: concurrency, LogLevel: asynq.ErrorLevel, TaskCheckInterval: 10 * time.Millisecond})
	defer client.Close()
	defer worker.Shutdown()
	took, err := rig.Timed(func() error {
		var adding errgroup.Group
		var unfinished sync.WaitGroup
		unfinished.Add(asynqJobs)
		adding.SetLimit(concurrency)
		for range asynqJobs {
			adding.Go(func() error {
				_, err := client.EnqueueContext(ctx, asynq.NewTask("job", nil))
				return err
			})
		}
		err := errors.Join(adding.Wait(), worker.Start(asynq.HandlerFunc(func(context.Context, *asynq.Task) error {
			unfinished.Done()
			return nil
		})))
		if err == nil {
			unfinished.Wait()
		}
		return err
	})
	return asynqJobs / took.Seconds(), err
}

// bullMQ has one job under way at a time, which is its default, and then more.
func (b *bench) bullMQ(ctx context.Context) error {
	return errors.Join(b.bullMQWith(ctx, 1), b.bullMQWith(ctx, concurrency))
}

func (b *bench) bullMQWith(ctx context.Context, atOnce int) error {
	sides, err := b.withRedis(ctx, ", with a tag", func(ctx context.Context, server *rig.Server) (float64, error) {
		return runBullMQ(ctx, server, "{mail}", atOnce, bullJobs)
	})
	if err != nil {
		return err
	}
	for _, isPinned := range []bool{false, true} {
		name, jobs := "Keyway, with a plain name", bullJobs/5
		if isPinned {
			name, jobs = "Keyway, after route add", bullJobs
		}
		proxy, err := b.startPool(ctx, rig.Keyway{Program: b.keyway, BothCores: true})
		if err != nil {
			return err
		}
		measure := func(ctx context.Context) (float64, error) { return runBullMQ(ctx, proxy.Server, "mail", atOnce, jobs) }
		if sides = append(sides, side{name, measure}); isPinned {
			_, err := runBullMQ(ctx, proxy.Server, "mail", atOnce, 1) // It leaves keys for the route to move.
			if err = errors.Join(err, rig.Run(ctx, b.keyway, "route", "add", "bull:", "s0", "--admin", proxy.Admin)); err != nil {
				return err
			}
		}
	}
	return b.compare(ctx, fmt.Sprintf("BullMQ, %d at a time", atOnce), "jobs a second", sides)
}

func runBullMQ(ctx context.Context, server *rig.Server, queue string, atOnce, jobs int) (float64, error) {
	program, err := filepath.Abs("bench/scripts/bullmq.mjs")
	if err != nil {
		return 0, err
	}
	cmd := exec.CommandContext(ctx, "node", program, server.Port, queue, strconv.Itoa(jobs), strconv.Itoa(atOnce))
	cmd.Dir, cmd.Stderr = "test/testdata/node", os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return 0, fmt.Errorf("BullMQ: %w", err)
	}
	seconds, err := strconv.ParseFloat(strings.TrimSpace(string(output)), 64)
	return float64(jobs) / seconds, err
}
