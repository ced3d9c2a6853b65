package main

import (
	"context"
	"errors"
	"strconv"
	"time"

	"keyway/bench/internal/rig"
	"keyway/internal/redis/resp"
)

const (
	// defaultClusterPipeline is how many keys redis-cli gives to one MIGRATE.
	defaultClusterPipeline = 10
	agreementTimeout       = 30 * time.Second
	pollInterval           = 50 * time.Millisecond
)

// rebalance measures redis-cli. Joining the new node to the cluster is not timed.
func (b *bench) rebalance(keysPerMigrate int) func(context.Context, *rig.Rig) (result, error) {
	return func(ctx context.Context, r *rig.Rig) (outcome result, err error) {
		nodes, err := startCluster(ctx, r)
		if err != nil {
			return outcome, err
		}
		if err := nodes.fill(b.keys); err != nil {
			return outcome, err
		}
		outcome.took, err = rig.Timed(func() error {
			return rig.Run(ctx, "redis-cli", "--cluster", "rebalance", nodes[0].address,
				"--cluster-use-empty-masters", "--cluster-pipeline", strconv.Itoa(keysPerMigrate))
		})
		if err != nil {
			return outcome, err
		}
		outcome.movedShare, err = nodes.movedShare(b.keys)
		return outcome, err
	}
}

func startCluster(ctx context.Context, r *rig.Rig) (shards, error) {
	nodes, err := startShards(ctx, r, "redis-server", func() ([]string, error) {
		bus, err := rig.FreePort()
		return []string{"--cluster-enabled", "yes", "--cluster-port", bus}, err
	})
	if err != nil {
		return nil, err
	}
	create := append([]string{"--cluster-yes", "--cluster", "create"}, nodes[:firstShards].addresses()...)
	if err := rig.Run(ctx, "redis-cli", create...); err != nil {
		return nil, err
	}
	if err := rig.Run(ctx, "redis-cli", "--cluster", "add-node", nodes[firstShards].address, nodes[0].address); err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(agreementTimeout); time.Now().Before(deadline); time.Sleep(pollInterval) {
		if nodes.agree(ctx) {
			return nodes, nil
		}
	}
	return nil, errors.New("the cluster's nodes did not come to agree")
}

func (all shards) agree(ctx context.Context) bool {
	for _, node := range all {
		reply, err := node.Do("CLUSTER", "INFO")
		fields := resp.InfoFields(reply.String())
		if err != nil || fields["cluster_state"] != "ok" || fields["cluster_known_nodes"] != strconv.Itoa(len(all)) {
			return false
		}
	}
	return rig.Run(ctx, "redis-cli", "--cluster", "check", all[0].address) == nil
}
