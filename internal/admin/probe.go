package admin

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"keyway/conf"
	"keyway/internal/control"
	"keyway/internal/login"
	"keyway/internal/resp"
)

const probeTimeout = time.Second

// Health is what a shard says about itself when asked.
type Health struct {
	Up bool `json:"up"`
	// Problem says why the shard is not up.
	Problem     string `json:"problem,omitempty"`
	Version     string `json:"version,omitempty"`
	Keys        int64  `json:"keys"`
	MemoryBytes int64  `json:"memory_bytes"`
}

// probe takes a connection of its own, so that it waits behind no client, and puts
// it through the checks that a link would.
func probe(ctx context.Context, controlled *control.Pool, pool conf.Pool, shard conf.Shard) Health {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	client, err := login.ToShards(pool).Dial(ctx, shard.Primary)
	if err != nil {
		return Health{Problem: err.Error()}
	}
	defer client.Close()
	if _, err := client.Do("PING"); err != nil {
		return Health{Problem: err.Error()}
	}
	info, _ := client.Do("INFO") // A shard may have it disabled, and still serve.
	fields := resp.InfoFields(info.String())
	if shard.RunID != "" && fields["run_id"] != shard.RunID {
		return Health{Problem: "it has restarted, and may have lost writes"}
	}
	if pool.Database != 0 {
		_, err = client.Do("SELECT", strconv.Itoa(pool.Database))
	}
	if err == nil && fields["role"] == "slave" && fields["slave_read_only"] != "0" && !pool.IsCluster() {
		err = fmt.Errorf("it is a replica of %s:%s", fields["master_host"], fields["master_port"])
	}
	if err == nil {
		err = controlled.Admit(ctx, shard.Name, client)
	}
	if err != nil {
		return Health{Problem: err.Error()}
	}
	health := Health{Up: true, Version: fields["redis_version"]}
	health.MemoryBytes, _ = strconv.ParseInt(fields["used_memory"], 10, 64)
	for number, database := range resp.InfoDatabases(fields) {
		if pool.Database == 0 || pool.Database == number {
			health.Keys += database.Keys
		}
	}
	return health
}

func anyShardIsUp(ctx context.Context, controlled *control.Pool) bool {
	pool := controlled.Config()
	answers := make(chan bool, len(pool.Shards))
	for _, shard := range pool.Shards {
		go func() { answers <- probe(ctx, controlled, pool, shard).Up }()
	}
	for range pool.Shards {
		if <-answers {
			return true
		}
	}
	return false
}
