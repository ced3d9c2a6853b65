package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"strconv"
	"time"

	"keyway/bench/internal/rig"
	"keyway/internal/redis/resp"
)

const savedKeys = 5 * million

// saveFigures is one server's results with a large dataset.
type saveFigures struct {
	save, load, busySave time.Duration
	delays
	// control is the delays under the same writes without a save.
	control delays
	// growth is the peak of the resident set during the save under writes, over that before.
	growth float64
}

func (b *bench) savingKeys(ctx context.Context) error { return b.saving(ctx, "5M keys", setKey) }

func (b *bench) savingHash(ctx context.Context) error {
	return b.saving(ctx, "a hash of 5M fields", func(n int) []string { return []string{"HSET", "large", rig.Key(n), rig.Value64[:16]} })
}

func (b *bench) saving(ctx context.Context, dataset string, write func(number int) []string) error {
	redis, err := b.measureSaving(ctx, "redis-server", write)
	if err != nil {
		return err
	}
	store, err := b.measureSaving(ctx, b.store, write)
	if err != nil {
		return err
	}
	b.table.Row("%s\tRedis\tKeyway\tratio", dataset)
	b.compare("save, s", redis.save.Seconds(), store.save.Seconds())
	b.compare("load, s", redis.load.Seconds(), store.load.Seconds())
	b.compare("save under writes, s", redis.busySave.Seconds(), store.busySave.Seconds())
	b.compare("  p99.9 delay, ms", rig.Milliseconds(redis.p999), rig.Milliseconds(store.p999))
	b.compare("  worst delay, ms", rig.Milliseconds(redis.worst), rig.Milliseconds(store.worst))
	b.compare("  worst delay without the save, ms", rig.Milliseconds(redis.control.worst), rig.Milliseconds(store.control.worst))
	b.compare("  growth of memory, %", redis.growth*100, store.growth*100)
	return nil
}

func (b *bench) measureSaving(ctx context.Context, program string, write func(int) []string) (f saveFigures, err error) {
	s, dir, err := b.startIn(ctx, program)
	if err != nil {
		return f, err
	}
	defer os.RemoveAll(dir)
	defer s.stop()
	if err := s.load(savedKeys, write); err != nil {
		return f, err
	}
	if f.save, err = rig.Timed(func() error { return s.saveWhile(func() error { time.Sleep(pollInterval); return nil }) }); err != nil {
		return f, err
	}
	if err := s.measureBusySave(ctx, &f, write); err != nil {
		return f, err
	}
	s.stop()
	f.load, err = rig.Timed(func() error {
		restarted, err := b.start(ctx, program, []string{"--dir", dir})
		if err != nil {
			return err
		}
		s = restarted
		return s.until("loading", "0", func() error { time.Sleep(pollInterval); return nil })
	})
	s.stop()
	return f, err
}

// until repeats meanwhile until a field of INFO persistence has a value.
func (s *server) until(field, value string, meanwhile func() error) error {
	for {
		reply, err := s.Do("INFO", "persistence")
		fields := resp.InfoFields(reply.String())
		switch {
		case err != nil:
			return err
		case fields["rdb_last_bgsave_status"] != "ok":
			return errors.New("the save has failed")
		case fields[field] == value:
			return nil
		}
		if err := meanwhile(); err != nil {
			return err
		}
	}
}

func (s *server) saveWhile(meanwhile func() error) error {
	if _, err := s.Do("BGSAVE"); err != nil {
		return err
	}
	return s.until("rdb_bgsave_in_progress", "0", meanwhile)
}

// measureBusySave overwrites random items as fast as one pipelining client can.
func (s *server) measureBusySave(ctx context.Context, f *saveFigures, write func(int) []string) error {
	const writesPerLook, controlTime = 4096, 2 * time.Second
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // This program's collector would delay its own probe.
	before, err := s.footprintBytes()
	if err != nil {
		return err
	}
	peak := before
	writeSome := func() error {
		now, err := s.footprintBytes()
		peak = max(peak, now)
		return errors.Join(err, s.load(writesPerLook, func(int) []string { return write(rand.IntN(savedKeys)) }))
	}
	f.control, err = s.delaysDuring(ctx, func() (err error) {
		for start := time.Now(); err == nil && time.Since(start) < controlTime; {
			err = writeSome()
		}
		return err
	})
	if err != nil {
		return err
	}
	f.delays, err = s.delaysDuring(ctx, func() (err error) {
		f.busySave, err = rig.Timed(func() error { return s.saveWhile(writeSome) })
		return err
	})
	f.growth = float64(peak-before) / float64(before)
	return err
}

// footprintBytes adds the pages that a fork has had copied, which Redis reports.
func (s *server) footprintBytes() (int64, error) {
	memory, memoryErr := s.process.Memory()
	reply, err := s.Do("INFO", "persistence")
	copied, _ := strconv.ParseInt(resp.InfoFields(reply.String())["current_cow_size"], 10, 64)
	return memory.ResidentBytes + copied, errors.Join(memoryErr, err)
}
