package admin

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"keyway/conf"
	"keyway/internal/base/parallel"
	"keyway/internal/base/version"
	"keyway/internal/control"
	"keyway/internal/control/claimant"
	"keyway/internal/control/roles"
	"keyway/internal/control/state"
)

const (
	statusPath = "/api/v1/status"
	// maxProbesAtOnce keeps the status of a large pool from delaying its clients.
	maxProbesAtOnce = 64
)

func (s *Service) statusRoutes(mux *http.ServeMux) {
	handleGet(mux, statusPath, s.status)
	mux.HandleFunc("GET "+locatePath, s.serveLocation)
}

// Status describes one pool, or all if pool is empty.
func (c Client) Status(ctx context.Context, pool string) (Status, error) {
	return get[Status](ctx, c, statusPath, url.Values{"pool": {pool}})
}

// Status is the state of a proxy and its shards.
type Status struct {
	Version       string       `json:"version"`
	UptimeSeconds int64        `json:"uptime_seconds"`
	IODriver      string       `json:"io_driver"`
	Pools         []PoolStatus `json:"pools"`
}

// PoolStatus is the state of one pool. Its counts are those of all proxies that answered.
type PoolStatus struct {
	Name       string `json:"name"`
	Listen     string `json:"listen"`
	Strategy   string `json:"strategy"`
	Epoch      uint64 `json:"epoch"`
	Partitions int    `json:"partitions"`
	Clients    int64  `json:"clients"`
	Counts
	Shards []ShardStatus `json:"shards"`
	// Proxies is empty without etcd, and Outage says why etcd takes no change.
	Proxies []ProxyStatus `json:"proxies,omitempty"`
	Outage  string        `json:"outage,omitempty"`
	Job     *RunningJob   `json:"job,omitempty"`
	// Rollback is [state.Record.Rollback].
	Rollback string `json:"rollback,omitempty"`
	// NoRelief says why hot keys are only detected, although the mode asks for more.
	NoRelief string `json:"no_hotkey_relief,omitempty"`
	// Transactions is as the proxy that was asked sees them.
	Transactions claimant.Status `json:"transactions"`
	// Strays are the shards that may hold keys which they do not own.
	Strays         []string `json:"strays,omitempty"`
	FailoverFrozen bool     `json:"failover_frozen,omitempty"`
	// Events are the latest changes of a primary and losses of data, oldest first.
	Events []state.Event `json:"events,omitempty"`
	// Balance is nil if the pool is not balanced.
	Balance *BalanceStatus `json:"balance,omitempty"`
	// Limits are those set at run time, on the proxy that was asked. UnstoredLimits is [Limits.Unstored].
	Limits         []LimitStatus `json:"limits,omitempty"`
	UnstoredLimits []string      `json:"unstored_limits,omitempty"`
	// ConfigSet is what clients have set with CONFIG SET.
	ConfigSet map[string]string `json:"config_set,omitempty"`
}

// LimitStatus leaves out the rule, which may name a key.
type LimitStatus struct {
	Name  string    `json:"name"`
	Until time.Time `json:"until,omitzero"`
}

// ShardStatus is the state of one shard.
type ShardStatus struct {
	Name       string `json:"name"`
	Address    string `json:"address"`
	Embedded   bool   `json:"embedded"`
	Partitions int    `json:"partitions"`
	Counts
	control.Health
	Replicas []roles.ReplicaStatus `json:"replicas,omitempty"`
	// Alone means that its writes are answered without a replica, since none is in sync.
	Alone bool `json:"alone,omitempty"`
	// NoFailover says why a shard that Keyway should fail over could not be at present.
	NoFailover string `json:"no_failover,omitempty"`
}

// ProxyStatus is the state of one proxy of a fleet.
type ProxyStatus struct {
	ID         string `json:"id"`
	Admin      string `json:"admin"`
	Version    string `json:"version"`
	Controller bool   `json:"controller"`
	Epoch      uint64 `json:"epoch"`
	Clients    int64  `json:"clients"`
	Counts
	// Problem says why its counts are missing.
	Problem string `json:"problem,omitempty"`
	Comparison
	// Transactions has only what the pool's entry does not say already.
	Transactions claimant.Status `json:"transactions,omitzero"`
}

func (s *Service) status(r *http.Request) (Status, error) {
	pools := s.Control.Pools()
	if wanted := r.FormValue("pool"); wanted != "" {
		pool, err := s.Control.Pool(wanted)
		if err != nil {
			return Status{}, err
		}
		pools = []*control.Pool{pool}
	}
	status := Status{Version: version.String(), UptimeSeconds: int64(time.Since(s.Proxy.Stats().Started).Seconds())}
	status.IODriver = s.Proxy.IODriver().String()
	status.Pools = make([]PoolStatus, len(pools))
	var describing sync.WaitGroup
	for i, pool := range pools {
		describing.Go(func() { status.Pools[i] = s.describe(r.Context(), pool) })
	}
	describing.Wait()
	return status, nil
}

func (s *Service) describe(ctx context.Context, pool *control.Pool) PoolStatus {
	config, record := pool.Served()
	placement, view := record.Placement, pool.View()
	status := PoolStatus{
		Name: config.Name, Listen: fmt.Sprint(s.Proxy.Addr(config.Name)), Strategy: placement.Strategy().String(),
		Epoch: placement.Epoch(), Partitions: placement.Partitions(), Shards: make([]ShardStatus, len(config.Shards)),
		Outage: problemOf(view.Outage), Job: runningJob(view), Strays: view.Strays, NoRelief: s.ownHotKeys(pool).Unavailable,
		FailoverFrozen: view.Switches.FailoverFrozen, Events: view.Events, Rollback: view.Rollback, UnstoredLimits: pool.Switches.UnstoredLimits(),
		ConfigSet: pool.Tuning(),
	}
	for _, rule := range pool.Switches.RunTimeLimits() {
		status.Limits = append(status.Limits, LimitStatus{rule.Name, rule.Until})
	}
	for i, partitions := range placement.PartitionCounts() {
		shard := config.Shards[i]
		status.Shards[i] = ShardStatus{Name: shard.Name, Address: shard.Primary.String(), Embedded: config.Embedded && record.Addresses[shard.Name] == "", Partitions: partitions}
	}
	var probes sync.WaitGroup
	probes.Go(func() {
		parallel.Each(config.Shards, maxProbesAtOnce, func(i int, shard conf.Shard) { status.Shards[i].Health = pool.Probe(ctx, shard) })
	})
	probes.Go(func() {
		parallel.Each(config.Shards, maxProbesAtOnce, func(i int, shard conf.Shard) {
			replicas, obstacle := pool.DescribeReplicas(ctx, shard)
			status.Shards[i].Replicas, status.Shards[i].NoFailover = replicas, problemOf(obstacle)
			// From the same record as the replicas, or the two could contradict each other.
			_, grouped := view.Groups[shard.Name]
			status.Shards[i].Alone = grouped && pool.KeepsInSync() && !slices.ContainsFunc(replicas, func(r roles.ReplicaStatus) bool { return r.InSync })
		})
	})
	probes.Go(func() { status.Balance = s.balance(ctx, pool) })
	var comparisons map[string]Comparison
	probes.Go(func() { comparisons = s.compareFleet(ctx, pool) })
	for rank, proxy := range askFleet(ctx, s, pool, trafficPath, s.traffic) {
		status.Clients += proxy.reply.Clients
		status.add(proxy.reply.Counts)
		for i := range status.Shards {
			status.Shards[i].add(proxy.reply.Shards[status.Shards[i].Name])
		}
		if proxy.ID == s.Control.ID() {
			status.Transactions = proxy.reply.Transactions
		}
		if s.Control.Shared() {
			status.Proxies = append(status.Proxies, ProxyStatus{
				ID: proxy.ID, Admin: proxy.Admin, Version: proxy.Version, Controller: rank == 0 && view.Outage == nil,
				Epoch: max(proxy.Epoch, proxy.reply.Epoch), Clients: proxy.reply.Clients, Counts: proxy.reply.Counts, Problem: problemOf(proxy.err),
				Transactions: proxy.reply.Transactions,
			})
		}
	}
	probes.Wait()
	for i, proxy := range status.Proxies {
		status.Proxies[i].Comparison = comparisons[proxy.ID]
		status.Proxies[i].Transactions = proxy.Transactions.Beyond(status.Transactions)
	}
	return status
}
