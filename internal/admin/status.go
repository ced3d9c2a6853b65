package admin

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"keyway/conf"
	"keyway/internal/version"
	"keyway/proxy"
)

const (
	statusPath = "/api/v1/status"
	locatePath = "/api/v1/locate"
)

func (s *Service) statusRoutes(mux *http.ServeMux) {
	mux.HandleFunc("GET "+statusPath, s.serveStatus)
	mux.HandleFunc("GET "+locatePath, s.serveLocation)
}

// Status describes one pool, or all if pool is empty.
func (c Client) Status(ctx context.Context, pool string) (Status, error) {
	return get[Status](ctx, c, statusPath, url.Values{"pool": {pool}})
}

// Locate finds a key. pool may be empty if the proxy has only one.
func (c Client) Locate(ctx context.Context, pool, key string) (Location, error) {
	return get[Location](ctx, c, locatePath, url.Values{"pool": {pool}, "key": {key}})
}

// Status is the state of a proxy and its shards.
type Status struct {
	Version       string       `json:"version"`
	UptimeSeconds int64        `json:"uptime_seconds"`
	Pools         []PoolStatus `json:"pools"`
}

// PoolStatus is the state of one pool.
type PoolStatus struct {
	Name       string        `json:"name"`
	Listen     string        `json:"listen"`
	Strategy   string        `json:"strategy"`
	Epoch      uint64        `json:"epoch"`
	Partitions int           `json:"partitions"`
	Clients    int64         `json:"clients"`
	Requests   uint64        `json:"requests"`
	Errors     uint64        `json:"errors"`
	Shards     []ShardStatus `json:"shards"`
}

// ShardStatus is the state of one shard.
type ShardStatus struct {
	Name       string `json:"name"`
	Address    string `json:"address"`
	Embedded   bool   `json:"embedded"`
	Partitions int    `json:"partitions"`
	Requests   uint64 `json:"requests"`
	Errors     uint64 `json:"errors"`
	Health
}

func (s *Service) serveStatus(w http.ResponseWriter, r *http.Request) {
	wanted := r.FormValue("pool")
	if _, err := s.pool(wanted); wanted != "" && err != nil {
		respond(w, http.StatusNotFound, failure{err.Error()})
		return
	}
	stats := s.Proxy.Stats()
	status := Status{Version: version.String(), UptimeSeconds: int64(time.Since(stats.Started).Seconds())}
	var probes sync.WaitGroup
	for i, pool := range s.Pools {
		if wanted != "" && pool.Name != wanted {
			continue
		}
		described := s.describe(pool, stats.Pools[i])
		for j, shard := range pool.Shards {
			probes.Go(func() { described.Shards[j].Health = probe(r.Context(), pool, shard) })
		}
		status.Pools = append(status.Pools, described)
	}
	probes.Wait()
	respond(w, http.StatusOK, status)
}

// describe lists the shards in the order of the settings.
func (s *Service) describe(pool conf.Pool, stats proxy.PoolStats) PoolStatus {
	placement := s.Proxy.Placement(pool.Name)
	status := PoolStatus{
		Name: pool.Name, Listen: s.Proxy.Addr(pool.Name).String(), Strategy: placement.Strategy().String(),
		Epoch: placement.Epoch(), Partitions: placement.Partitions(), Clients: stats.Clients,
	}
	for _, traffic := range stats.Commands {
		status.Requests += traffic.Requests
		status.Errors += traffic.Errors
	}
	names, partitions := placement.Shards(), placement.PartitionCounts()
	for _, shard := range pool.Shards {
		described := ShardStatus{Name: shard.Name, Address: shard.Primary.String(), Embedded: pool.Embedded}
		if i := slices.Index(names, shard.Name); i >= 0 {
			described.Partitions = partitions[i]
		}
		if i := slices.IndexFunc(stats.Shards, func(other proxy.ShardStats) bool { return other.Name == shard.Name }); i >= 0 {
			described.Requests, described.Errors = stats.Shards[i].Requests, stats.Shards[i].Errors
		}
		status.Shards = append(status.Shards, described)
	}
	return status
}

// Location says where a key lives, and why.
type Location struct {
	Key     string `json:"key"`
	Pool    string `json:"pool"`
	Shard   string `json:"shard"`
	Address string `json:"address"`
	// Partition is -1 if a route pins the key to its shard.
	Partition int `json:"partition"`
	// Route is the last prefix that matched, and Hashed the part of the key that decided.
	Route  string `json:"route,omitempty"`
	Hashed string `json:"hashed"`
}

func (s *Service) serveLocation(w http.ResponseWriter, r *http.Request) {
	if !r.URL.Query().Has("key") {
		respond(w, http.StatusBadRequest, failure{"the parameter key is missing"})
		return
	}
	location := Location{Key: r.FormValue("key"), Pool: r.FormValue("pool")}
	for location.Shard == "" {
		pool, err := s.pool(location.Pool)
		if err != nil {
			respond(w, http.StatusNotFound, failure{err.Error()})
			return
		}
		found := s.Proxy.Placement(pool.Name).Locate([]byte(location.Key))
		if found.Route != "" {
			location.Route = found.Route
		}
		location.Pool, location.Shard, location.Partition, location.Hashed = found.Pool, found.Shard, found.Partition, string(found.Hashed)
		for _, shard := range pool.Shards {
			if shard.Name == found.Shard {
				location.Pool, location.Address = pool.Name, shard.Primary.String()
			}
		}
	}
	respond(w, http.StatusOK, location)
}
