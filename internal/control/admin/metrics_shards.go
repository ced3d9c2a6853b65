package admin

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"keyway/conf"
	"keyway/internal/base/parallel"
	"keyway/internal/control"
	"keyway/internal/control/backup"
)

const (
	// readingLife keeps frequent scrapes from loading the shards.
	readingLife = 5 * time.Second
	// readingPatience keeps a silent shard or disk from failing the scrape, which then shows the reading before.
	readingPatience = 500 * time.Millisecond
)

// shardCollector reports what only the shards and the backups' folder know. Nobody asks them unless it is scraped.
type shardCollector struct {
	control *control.Plane

	mutex sync.Mutex
	pools map[*control.Pool]*poolReadings
}

// poolReadings are guarded by the collector's mutex.
type poolReadings struct {
	shards     map[string]control.Reading
	lastBackup time.Time
	readAt     time.Time
	// reading is nil unless one is under way, and closed at its end.
	reading chan struct{}
}

func (*shardCollector) Describe(chan<- *prometheus.Desc) {}

func (c *shardCollector) Collect(out chan<- prometheus.Metric) {
	overdue, cancel := context.WithTimeout(context.Background(), readingPatience)
	defer cancel()
	for _, done := range c.refresh() {
		select {
		case <-done:
		case <-overdue.Done():
		}
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for controlled, readings := range c.pools {
		pool := series{out: out, prefix: "keyway_"}.with("", "pool", controlled.Name())
		pool.seconds("backup_interval_seconds", "How often backups are scheduled, or 0.", prometheus.GaugeValue, controlled.Config().Backup.Every)
		if !readings.readAt.IsZero() {
			pool.gauge("backup_timestamp_seconds", "When the last complete backup began, or 0.", max(readings.lastBackup.Unix(), 0))
		}
		for name, reading := range readings.shards {
			pool.with("shard_", "shard", name).reading(reading)
		}
	}
}

// refresh renews the readings that are old, and returns those that are under way.
func (c *shardCollector) refresh() (underWay []<-chan struct{}) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	served := map[*control.Pool]*poolReadings{}
	for _, pool := range c.control.Pools() {
		readings := cmp.Or(c.pools[pool], new(poolReadings))
		if served[pool] = readings; readings.reading == nil && time.Since(readings.readAt) >= readingLife {
			readings.reading = make(chan struct{})
			go c.read(pool, readings)
		}
		if readings.reading != nil {
			underWay = append(underWay, readings.reading)
		}
	}
	c.pools = served
	return underWay
}

func (c *shardCollector) read(pool *control.Pool, into *poolReadings) {
	shards := pool.Config().Shards
	readings := make([]control.Reading, len(shards))
	parallel.Each(shards, maxProbesAtOnce, func(i int, shard conf.Shard) { readings[i] = pool.Read(pool.Lifetime(), shard) })
	lastBackup := backup.Latest(pool)

	c.mutex.Lock()
	defer c.mutex.Unlock()
	close(into.reading)
	*into = poolReadings{shards: map[string]control.Reading{}, lastBackup: lastBackup, readAt: time.Now()}
	for i, shard := range shards {
		into.shards[shard.Name] = readings[i]
	}
}

func (s series) reading(r control.Reading) {
	if memory := r.Memory; memory != nil {
		s.gauge("memory_bytes", "The used_memory of a shard's primary.", memory.UsedBytes)
		s.gauge("memory_limit_bytes", "Its maxmemory, or 0.", memory.LimitBytes)
		s.counter("evicted_keys_total", "Keys that it has evicted.", uint64(memory.EvictedKeys))
	}
	for _, replica := range r.Replicas {
		if replica.Problem == "" && r.Memory != nil { // Without the primary there is nothing to be behind.
			s.with("", "replica", replica.Address).gauge("replica_lag_bytes", "How far a replica that follows is behind its primary.", replica.LagBytes)
		}
	}
}
