package control

import (
	"context"
	"fmt"
	"strconv"

	"keyway/conf"
	"keyway/internal/control/conns"
	"keyway/internal/control/survey"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/internal/shard/login"
)

// Health is what a shard says about itself when asked.
type Health struct {
	Up bool `json:"up"`
	// Problem says why the shard is not up.
	Problem     string `json:"problem,omitempty"`
	Version     string `json:"version,omitempty"`
	Keys        int64  `json:"keys"`
	MemoryBytes int64  `json:"memory_bytes"`
}

// Probe takes a connection of its own, so that it waits behind no client, and puts
// it through the checks that a link would.
func (p *Pool) Probe(ctx context.Context, shard conf.Shard) Health {
	pool := p.settings()
	ctx, cancel := context.WithTimeout(ctx, conns.ShortTimeout)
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
		err = p.admit(ctx, shard.Name, client)
	}
	if err != nil {
		return Health{Problem: err.Error()}
	}
	return Health{Up: true, Version: fields["redis_version"], Keys: fields.Keys(p.Databases()), MemoryBytes: fields.Number("used_memory")}
}

// AnyShardIsUp returns at the first shard that passes [Pool.Probe].
func (p *Pool) AnyShardIsUp(ctx context.Context) bool {
	pool := p.Config()
	answers := make(chan bool, len(pool.Shards))
	for _, shard := range pool.Shards {
		go func() { answers <- p.Probe(ctx, shard).Up }()
	}
	for range pool.Shards {
		if <-answers {
			return true
		}
	}
	return false
}

// admit says why this proxy's links would not use a connection to a shard's primary, if so.
func (p *Pool) admit(ctx context.Context, shard string, server *resp.Client) error {
	if p.stateless != nil {
		return nil
	}
	if err := p.labels.recognize(ctx, shard, server); err != nil {
		return err
	}
	if err := p.catchUpWithJoins(ctx, shard, server); err != nil {
		return err
	}
	theirs, _, err := fence.Read(server, p.Name())
	if err != nil || theirs <= p.View().Fence {
		return err
	}
	if view, _ := p.state.Read(ctx); theirs > view.Fence {
		return fmt.Errorf("its fence is %d and this proxy's is %d, so this proxy's state is out of date", theirs, view.Fence)
	}
	return nil
}

// Check is [survey.Check] under the newest record.
func (p *Pool) Check(ctx context.Context, options survey.Options) (survey.Report, error) {
	config, record, err := p.newest(ctx)
	if err != nil {
		return survey.Report{}, err
	}
	return survey.Check(ctx, config, record, options), nil
}
