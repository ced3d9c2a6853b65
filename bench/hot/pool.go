package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"time"

	"keyway/bench/internal/rig"
	"keyway/hotkey"
	"keyway/internal/control/admin"
	"keyway/internal/redis/resp"
)

const (
	hotKey       = "star"
	pollInterval = 20 * time.Millisecond
	patience     = 15 * time.Second
)

type shape struct {
	shards   int
	ownStore bool
	capped   bool
}

// pool is a set of shards, as the proxies reach them.
type pool struct {
	*bench
	servers   []*rig.Server
	addresses []string
	etcd      string // or empty
	stops     []func()
}

func (b *bench) withPool(ctx context.Context, s shape, measure func(*pool) error) error {
	p := &pool{bench: b}
	defer func() {
		for _, stop := range p.stops {
			stop()
		}
	}()
	for range s.shards {
		server, err := b.startShard(ctx, s.ownStore)
		if err != nil {
			return err
		}
		address := server.Address()
		p.servers, p.stops = append(p.servers, server), append(p.stops, server.Stop)
		if s.capped {
			limit, err := startCap(address)
			if err != nil {
				return err
			}
			address, p.stops = limit.listener.Addr().String(), append(p.stops, limit.stop)
		}
		p.addresses = append(p.addresses, address)
	}
	return measure(p)
}

func (b *bench) startShard(ctx context.Context, ownStore bool) (*rig.Server, error) {
	if !ownStore {
		return b.rig.StartRedis(ctx, rig.OtherCore)
	}
	port, err := rig.FreePort()
	if err != nil {
		return nil, err
	}
	return b.rig.Start(ctx, rig.OtherCore, port, b.store, "--port", port, "--save", "", "--dir", filepath.Join(b.rig.Dir, port))
}

type proxy struct {
	*rig.Server
	admin admin.Client
}

// withFleet runs two proxies that share their state through etcd.
func (p *pool) withFleet(ctx context.Context, mode hotkey.Mode, measure func(first, second proxy) error) error {
	if p.etcd == "" {
		etcd, err := p.rig.StartEtcd(ctx)
		if err != nil {
			return err
		}
		p.etcd, p.stops = etcd.Address(), append(p.stops, etcd.Stop)
	}
	return p.withProxy(ctx, mode, func(first proxy) error {
		return p.withProxy(ctx, mode, func(second proxy) error { return measure(first, second) })
	})
}

// withProxy runs one with default settings but for the mode. A capped shard's
// queue is long, so the timeout is too.
func (p *pool) withProxy(ctx context.Context, mode hotkey.Mode, measure func(proxy) error) error {
	server, err := p.rig.StartKeyway(ctx, rig.Keyway{Program: p.keyway, Etcd: p.etcd, Pool: []string{"timeout: 30s", fmt.Sprintf("hotkey: {mode: %v}", mode)}}, p.addresses)
	if err != nil {
		return err
	}
	defer server.Stop()
	return measure(proxy{server.Server, admin.Client{Address: server.Admin}})
}

// commandCounts returns what each shard has executed, as the shard counts it.
func (p *pool) commandCounts(ctx context.Context) (counts []float64, err error) {
	for _, server := range p.servers {
		info, err := rig.Ask(ctx, server.Address(), "INFO", "stats")
		if err != nil {
			return nil, err
		}
		count, err := strconv.ParseFloat(resp.InfoFields(info.String())["total_commands_processed"], 64)
		if err != nil {
			return nil, err
		}
		counts = append(counts, count)
	}
	return counts, nil
}

// await returns how long it took for the hot key to be reported as the mode treats it.
func (p proxy) await(ctx context.Context, mode hotkey.Mode) (time.Duration, error) {
	for began := time.Now(); time.Since(began) < patience; time.Sleep(pollInterval) {
		report, err := p.admin.HotKeys(ctx, "")
		if err != nil {
			return 0, err
		}
		for _, key := range report.Hot {
			if key.Name == hotKey && (mode == hotkey.Detect || key.Copies > 0 || key.Treatment == hotkey.Cached || key.Treatment == hotkey.Combined) {
				return time.Since(began), nil
			}
		}
	}
	return 0, fmt.Errorf("the hot key was not treated in mode %v within %v", mode, patience)
}
