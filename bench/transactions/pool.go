package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"keyway/bench/internal/rig"
	"keyway/internal/control/admin"
)

const joinTimeout = time.Minute

// pool is proxies with shards of their own.
type pool struct {
	settings rig.Keyway
	// members is the size of the fleet, or 0 for a lone proxy without etcd.
	members int

	proxies []rig.Proxy
	shards  rig.Shards
	etcd    *rig.Server
}

func (b *bench) lone() *pool { return b.fleet(0) }

func (b *bench) fleet(members int) *pool {
	return &pool{members: members, settings: rig.Keyway{Program: b.keyway, Loops: b.loops, BothCores: b.loops > 1, Pool: []string{"cross_shard_writes: true"}}}
}

func (b *bench) withoutTransactions() *pool {
	p := b.lone()
	p.settings.Pool = []string{"cross_shard_writes: false"}
	return p
}

func (p *pool) start(ctx context.Context, r *rig.Rig) (err error) {
	if p.shards, err = r.StartShards(ctx, shardCount); err != nil {
		return err
	}
	if p.members > 0 {
		if p.etcd, err = r.StartEtcd(ctx); err != nil {
			return err
		}
		p.settings.Etcd = p.etcd.Address()
	}
	for range max(p.members, 1) {
		proxy, err := r.StartKeyway(ctx, p.settings, p.shards.Addresses())
		if err != nil {
			return err
		}
		p.proxies = append(p.proxies, proxy)
	}
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	for _, proxy := range p.proxies {
		for err := p.checkJoined(ctx, proxy); err != nil; err = p.checkJoined(ctx, proxy) {
			select {
			case <-ctx.Done():
				return err
			case <-time.After(50 * time.Millisecond):
			}
		}
	}
	return nil
}

// checkJoined returns nil once a proxy knows the whole fleet and makes transactions with it.
func (p *pool) checkJoined(ctx context.Context, proxy rig.Proxy) error {
	if p.members == 0 {
		return nil
	}
	status, err := admin.Client{Address: proxy.Admin}.Status(ctx, "")
	if err != nil {
		return err
	}
	if known := len(status.Pools[0].Proxies); known != p.members {
		return fmt.Errorf("%s knows %d of %d proxies", proxy.Address(), known, p.members)
	}
	_, err = rig.Ask(ctx, proxy.Address(), "MSETNX", "a", "", "b", "") // Unlike MSET, it has no plain fan-out to fall back on.
	return err
}

func (p *pool) stop() {
	for _, proxy := range p.proxies {
		proxy.Stop()
	}
	p.shards.Stop()
	if p.etcd != nil {
		p.etcd.Stop()
	}
}

func (p *pool) addresses() (addresses []string) {
	for _, proxy := range p.proxies {
		addresses = append(addresses, proxy.Address())
	}
	return addresses
}

// cpuTime is what all proxies and all shards have used so far.
func (p *pool) cpuTime() (proxies, shards time.Duration, err error) {
	shards, err = p.shards.CPUTime()
	for _, proxy := range p.proxies {
		used, clockErr := proxy.CPUTime()
		proxies, err = proxies+used, errors.Join(err, clockErr)
	}
	return proxies, shards, err
}

// allocations is how many the proxies have made so far.
func (p *pool) allocations(ctx context.Context) (sum int64, err error) {
	for _, proxy := range p.proxies {
		report, err := profile(ctx, proxy, "heap?debug=1")
		if err != nil {
			return 0, err
		}
		var count int64
		_, rest, _ := strings.Cut(string(report), "# Mallocs =")
		if _, err := fmt.Sscan(rest, &count); err != nil {
			return 0, fmt.Errorf("reading the heap profile: %w", err)
		}
		sum += count
	}
	return sum, nil
}

func profile(ctx context.Context, proxy rig.Proxy, query string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+proxy.Admin+"/debug/pprof/"+query, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", request.URL, response.Status)
	}
	return io.ReadAll(response.Body)
}
