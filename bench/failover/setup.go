package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"keyway/bench/internal/rig"
	"keyway/internal/control/admin"
	"keyway/internal/control/roles"
	"keyway/internal/control/state"
)

// setup is a shard that is ready to lose its primary.
type setup struct {
	primary *rig.Server
	// locate says where a client should send its write.
	locate func(context.Context) (string, error)
	// admin is a proxy's, if there are any.
	admin admin.Client
	// fleetSize is the number of proxies that share etcd.
	fleetSize int
}

// startOnFreePort runs the command that describe gives for a port and a folder.
func startOnFreePort(ctx context.Context, r *rig.Rig, describe func(port, dir string) ([]string, error)) (*rig.Server, error) {
	port, err := rig.FreePort()
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(r.Dir, port)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	words, err := describe(port, dir)
	if err != nil {
		return nil, err
	}
	return r.StartOnBothCores(ctx, port, words...)
}

// startServers returns the primary first, once the others follow it.
func startServers(ctx context.Context, r *rig.Rig, program string, count int) (servers []*rig.Server, err error) {
	for range count {
		server, err := startOnFreePort(ctx, r, func(port, dir string) ([]string, error) {
			words := []string{program, "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", dir}
			if program == "redis-server" {
				words = append(words, "--repl-diskless-sync-delay", "0")
			}
			return words, nil
		})
		if err == nil && len(servers) > 0 {
			_, err = rig.Ask(ctx, server.Address(), "REPLICAOF", "127.0.0.1", servers[0].Port)
		}
		if err != nil {
			return nil, err
		}
		servers = append(servers, server)
	}
	return servers, rig.Await(ctx, "the replicas follow", func() bool {
		info, _ := rig.Ask(ctx, servers[0].Address(), "INFO", "replication")
		return strings.Count(info.String(), "state=online") == count-1
	})
}

func startSentinels(ctx context.Context, r *rig.Rig) (*setup, error) {
	servers, err := startServers(ctx, r, "redis-server", watchers)
	if err != nil {
		return nil, err
	}
	var sentinels []*rig.Server
	for range watchers {
		sentinel, err := startOnFreePort(ctx, r, func(port, dir string) ([]string, error) {
			file := filepath.Join(dir, "sentinel.conf")
			config := fmt.Sprintf("bind 127.0.0.1\nport %s\nsentinel monitor a 127.0.0.1 %s 2\nsentinel down-after-milliseconds a 1000\nsentinel failover-timeout a 3000\n", port, servers[0].Port)
			return []string{"redis-sentinel", file}, os.WriteFile(file, []byte(config), 0o600)
		})
		if err != nil {
			return nil, err
		}
		sentinels = append(sentinels, sentinel)
	}
	turn := 0
	locate := func(ctx context.Context) (string, error) { // In turn, so that the first to know counts.
		turn++
		place, err := rig.Ask(ctx, sentinels[turn%watchers].Address(), "SENTINEL", "GET-MASTER-ADDR-BY-NAME", "a")
		if len(place.Elements) != 2 {
			return "", errors.Join(errors.New("the Sentinel names no primary"), err)
		}
		return net.JoinHostPort(place.Elements[0].String(), place.Elements[1].String()), nil
	}
	return &setup{primary: servers[0], locate: locate}, rig.Await(ctx, "the Sentinels know each other", func() bool {
		return !slices.ContainsFunc(sentinels, func(sentinel *rig.Server) bool {
			info, _ := rig.Ask(ctx, sentinel.Address(), "INFO", "sentinel")
			return !strings.Contains(info.String(), fmt.Sprintf("slaves=%d,sentinels=%d", watchers-1, watchers))
		})
	})
}

// fleetOf has the defaults, but for write_ack.
func (b *bench) fleetOf(program, writeAck string) func(context.Context, *rig.Rig) (*setup, error) {
	return func(ctx context.Context, r *rig.Rig) (*setup, error) {
		servers, err := startServers(ctx, r, program, watchers)
		if err != nil {
			return nil, err
		}
		etcd, err := r.StartEtcd(ctx)
		if err != nil {
			return nil, err
		}
		s := &setup{primary: servers[0], fleetSize: watchers}
		for range watchers { // Clients use the last, which is not the controller.
			proxy, err := b.startProxy(ctx, r, s, fmt.Sprintf("etcd: ['%s']\n", etcd.Address()), writeAck, servers)
			if err != nil {
				return nil, err
			}
			s.locate = func(context.Context) (string, error) { return proxy.Address(), nil }
		}
		return s, s.awaitReplicas(ctx)
	}
}

// startProxy serves one shard, and becomes the proxy that s asks. settings are the process's own.
func (b *bench) startProxy(ctx context.Context, r *rig.Rig, s *setup, settings, writeAck string, servers []*rig.Server) (*rig.Server, error) {
	var replicas []string
	for _, replica := range servers[1:] {
		replicas = append(replicas, replica.Address())
	}
	config := fmt.Sprintf("%spools: [{write_ack: %s, shards: [{name: a, primary: '%s', replicas: ['%s']}]}]",
		settings, writeAck, servers[0].Address(), strings.Join(replicas, "', '"))
	return startOnFreePort(ctx, r, func(port, dir string) ([]string, error) {
		adminPort, err := rig.FreePort()
		s.admin.Address = "127.0.0.1:" + adminPort
		file := filepath.Join(dir, "keyway.yaml")
		return []string{b.keyway, "--config", file, "--listen", "127.0.0.1:" + port, "--admin", s.admin.Address, "--data-dir", dir},
			errors.Join(err, os.WriteFile(file, []byte(config), 0o600))
	})
}

func (s *setup) awaitReplicas(ctx context.Context) error {
	return rig.Await(ctx, "the proxies could fail over", func() bool {
		status, err := s.admin.Status(ctx, "")
		if err != nil {
			return false
		}
		shard := status.Pools[0].Shards[0]
		return len(status.Pools[0].Proxies) == s.fleetSize && shard.NoFailover == "" && !slices.ContainsFunc(shard.Replicas, func(r roles.ReplicaStatus) bool {
			return r.Problem != "" || r.State != state.Attached || r.OutOfSync
		})
	})
}
