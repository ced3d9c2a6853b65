package control

import (
	"context"

	"keyway/conf"
	"keyway/internal/control/conns"
	"keyway/internal/control/roles"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/login"
)

// Reading is what a shard's servers report for the metrics.
type Reading struct {
	// Memory is nil if the primary does not answer INFO.
	Memory   *Memory
	Replicas []roles.ReplicaStatus
}

// Memory is a server's. LimitBytes is 0 if it has no maxmemory.
type Memory struct{ UsedBytes, LimitBytes, EvictedKeys int64 }

// Read is lighter than [Pool.Probe], which counts keys and checks labels.
func (p *Pool) Read(ctx context.Context, shard conf.Shard) Reading {
	reading := Reading{Memory: p.readMemory(ctx, shard.Primary)}
	reading.Replicas, _ = p.DescribeReplicas(ctx, shard) // What keeps it from failing over is for status to say.
	return reading
}

func (p *Pool) readMemory(ctx context.Context, address conf.Address) *Memory {
	ctx, cancel := context.WithTimeout(ctx, conns.ShortTimeout)
	defer cancel()
	server, err := login.ToShards(p.settings()).Dial(ctx, address)
	if err != nil {
		return nil
	}
	defer server.Close()
	server.CloseWith(ctx)
	info, err := server.Do("INFO")
	if err != nil {
		return nil
	}
	fields := resp.InfoFields(info.String())
	return &Memory{fields.Number("used_memory"), fields.Number("maxmemory"), fields.Number("evicted_keys")}
}
