// Command failover times the recovery from a lost primary, beside Redis Sentinel, the
// pause of a switchover, and what it costs a write to wait for a replica.
//
//	go run ./bench/failover
//	go run ./bench/failover -only-writes
//	go run ./bench/failover -only-failovers
//
// Three proxies with etcd, or three Sentinels, watch a primary with two replicas. Keyway
// has its defaults, and the Sentinels take it for down after a second's silence. Every
// process may use both cores. It needs Linux, taskset, etcd, redis-server and redis-sentinel.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"keyway/bench/internal/rig"
)

// watchers is the number of proxies or Sentinels, and of servers.
const watchers = 3

// bench is one run of this program.
type bench struct {
	rounds, switchovers       int
	onlyWrites, onlyFailovers bool
	keyway, store             string // the programs
}

func main() {
	var b bench
	flag.IntVar(&b.rounds, "rounds", 5, "failovers after a kill and after a cut-off, each on new processes")
	flag.BoolVar(&b.onlyFailovers, "only-failovers", false, "only time the failovers")
	flag.IntVar(&b.switchovers, "switchovers", 20, "switchovers of each kind")
	flag.BoolVar(&b.onlyWrites, "only-writes", false, "only compare SET under each write_ack")
	rig.Main("bench/failover", b.run)
}

func (b *bench) run(ctx context.Context, programs *rig.Rig) (err error) {
	if b.keyway, err = programs.Build(ctx, "keyway/cmd/proxy"); err != nil {
		return err
	}
	if b.store, err = programs.Build(ctx, "keyway/cmd/backend"); err != nil {
		return err
	}
	// The store would listen with Multipath TCP, whose sockets cannot be cut off.
	if err := os.Setenv("GODEBUG", "multipathtcp=0"); err != nil {
		return err
	}
	table := rig.NewTable()
	defer table.Flush()
	if b.onlyFailovers {
		return b.compareFailovers(ctx, table)
	}
	if err := b.compareWrites(ctx, table); err != nil || b.onlyWrites {
		return err
	}
	if err := b.compareFailovers(ctx, table); err != nil {
		return err
	}
	table.Row("\nlongest wait in a switchover\tmedian, ms\tlongest, ms")
	for _, c := range []struct{ title, program, writeAck string }{
		{"Redis", "redis-server", "in-sync"}, {"the store", b.store, "in-sync"}, {"Redis, write_ack: replica", "redis-server", "replica"},
	} {
		pauses, err := b.switchOver(ctx, c.program, c.writeAck)
		if err != nil {
			return fmt.Errorf("%s: %w", c.title, err)
		}
		table.Row("%s\t%.1f\t%.1f", c.title, rig.Median(pauses, rig.Milliseconds), rig.Milliseconds(slices.Max(pauses)))
	}
	return nil
}

func (b *bench) compareFailovers(ctx context.Context, table rig.Table) error {
	contenders := []struct {
		title string
		start func(context.Context, *rig.Rig) (*setup, error)
	}{
		{"Sentinel", startSentinels},
		{"Keyway on Redis", b.fleetOf("redis-server", "in-sync")},
		{"Keyway on its store", b.fleetOf(b.store, "in-sync")},
	}
	table.Row("\nuntil the first accepted write\tmedian, ms\tlongest, ms\tof Sentinel's")
	for _, fault := range []struct {
		title  string
		rounds int
		cause  func(*rig.Server) error
	}{
		{"killed", b.rounds, func(s *rig.Server) error { return s.Signal(syscall.SIGKILL) }},
		{"cut off", b.rounds, (*rig.Server).CutOff},
		{"frozen", 1, func(s *rig.Server) error { return s.Signal(syscall.SIGSTOP) }}, // It is nearly all a fixed wait.
	} {
		outages := make([][]time.Duration, len(contenders))
		for range fault.rounds {
			for i, contender := range contenders {
				outage, err := timeOutage(ctx, contender.start, fault.cause)
				if err != nil {
					return fmt.Errorf("%s: %w", contender.title, err)
				}
				outages[i] = append(outages[i], outage)
			}
		}
		for i, contender := range contenders {
			median := rig.Median(outages[i], rig.Milliseconds)
			table.Row("%s, %s\t%.0f\t%.0f\t%.2f", fault.title, contender.title, median, rig.Milliseconds(slices.Max(outages[i])), median/rig.Median(outages[0], rig.Milliseconds))
		}
	}
	return nil
}
