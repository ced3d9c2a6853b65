package survey

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"keyway/conf"
	"keyway/internal/base/parallel"
	"keyway/internal/control/state"
	"keyway/internal/shard/fence"
	"keyway/router"
)

const (
	maxExamples        = 5
	maxExampleKeyBytes = 200
)

// Report is what [Check] found in a pool.
type Report struct {
	Pool   string        `json:"pool"`
	Epoch  uint64        `json:"epoch"`
	Shards []ShardReport `json:"shards"`
}

// ShardReport is what [Check] found on one shard's primary.
type ShardReport struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	// Version is empty if the server did not answer.
	Version string `json:"version,omitempty"`
	Keys    int64  `json:"keys"`
	// Scanned is less than Keys if the shard was sampled. Misplaced counts among those.
	Scanned   int64       `json:"scanned"`
	Misplaced int64       `json:"misplaced"`
	Examples  []Misplaced `json:"examples,omitempty"`
	RuledOut  []Limit     `json:"ruled_out,omitempty"`
	// Problems are the reasons why clients would meet errors or miss data.
	Problems []string `json:"problems,omitempty"`

	runID string
}

// Misplaced is a key that clients cannot reach where it is.
type Misplaced struct {
	// Key is cut short if it is long.
	Key      string `json:"key"`
	Database int    `json:"database"`
	// Shard is the key's owner, unless a route hands it to Pool.
	Shard string `json:"shard,omitempty"`
	Pool  string `json:"pool,omitempty"`
}

// Problems counts those of all shards.
func (r Report) Problems() (count int) {
	for _, shard := range r.Shards {
		count += len(shard.Problems)
	}
	return count
}

// Check examines each of pool's shards against its stored record. Whatever goes wrong with a shard,
// the end of ctx included, is one of its problems.
func Check(ctx context.Context, pool conf.Pool, record state.Record, options Options) Report {
	report := Report{Pool: pool.Name, Epoch: record.Placement.Epoch(), Shards: make([]ShardReport, len(pool.Shards))}
	parallel.Each(pool.Shards, maxShardsAtOnce, func(index int, shard conf.Shard) {
		r := &report.Shards[index]
		r.Name, r.Address = shard.Name, shard.Primary.Addr
		s, err := connect(ctx, pool, shard.Primary)
		if err == nil {
			defer s.Close()
			r.describe(s)
			r.RuledOut, err = s.limits()
		}
		if err == nil {
			err = r.compareFence(s, record)
		}
		if err == nil {
			err = r.findMisplaced(ctx, s, record.Placement, options)
		}
		// A move leaves copies on both sides for a while, and deletes them itself.
		if r.Misplaced > 0 && !slices.Contains(record.Strays, shard.Name) {
			r.problem("of the keys scanned, %d belong elsewhere, so clients cannot read them", r.Misplaced)
		}
		if err != nil {
			r.problem("the check did not finish: %v", cmp.Or(ctx.Err(), err))
		}
	})
	if !pool.Twemproxy { // twemproxy lets a server be listed twice.
		report.findTwins()
	}
	return report
}

func (r *ShardReport) problem(format string, args ...any) {
	r.Problems = append(r.Problems, fmt.Sprintf(format, args...))
}

func (r *ShardReport) describe(s *server) {
	r.Version, r.runID = "Redis "+s.info["redis_version"], s.info["run_id"]
	if version := s.info["valkey_version"]; version != "" {
		r.Version = "Valkey " + version
	}
	_, r.Keys = s.databases()
	if s.majorVersion() < oldestRedis {
		r.problem("Keyway needs Redis %d or later", oldestRedis)
	}
	if s.info["role"] == "slave" {
		r.problem("it is a replica of %s:%s, not a primary", s.info["master_host"], s.info["master_port"])
	}
	if s.info["cluster_enabled"] == "1" {
		r.problem("it is a node of a Redis Cluster, which places keys by its own rules")
	}
}

// compareFence notices state that is older than the shard's last move or backup.
func (r *ShardReport) compareFence(s *server, record state.Record) error {
	number, _, err := fence.Read(s.Client, s.pool.Name)
	if number > record.Fence && !s.pool.Twemproxy {
		r.problem("its fence is %d and the state's is %d, so the state is lost or out of date; a start reads it back from the shards' labels", number, record.Fence)
	}
	return err
}

func (r *ShardReport) findMisplaced(ctx context.Context, s *server, placement *router.Placement, options Options) error {
	if placement.Strategy() == router.Random {
		return nil // Any key may be anywhere.
	}
	addresses := map[string]string{}
	for _, shard := range s.pool.Shards {
		addresses[shard.Name] = shard.Primary.Addr
	}
	return s.scan(ctx, options, func(d database, keys [][]byte) error {
		for _, key := range keys {
			owner := placement.Locate(key)
			if addresses[owner.Shard] == r.Address {
				continue
			}
			if r.Misplaced++; len(r.Examples) < maxExamples {
				shown := string(key[:min(len(key), maxExampleKeyBytes)])
				r.Examples = append(r.Examples, Misplaced{Key: shown, Database: d.index, Shard: owner.Shard, Pool: owner.Pool})
			}
		}
		return nil
	}, func(_ database, covered coverage) { r.Scanned += covered.seen })
}

// findTwins notices one server behind two addresses, which a move would empty into itself.
func (r Report) findTwins() {
	first := map[string]string{}
	for i := range r.Shards {
		shard := &r.Shards[i]
		if first[shard.runID] = cmp.Or(first[shard.runID], shard.Name); shard.runID != "" && first[shard.runID] != shard.Name {
			shard.problem("it is the same server as shard %q", first[shard.runID])
		}
	}
}
