package test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"keyway/internal/control/admin"
	"keyway/internal/testkit"
)

const (
	// soakSettings are impatient, so that a fault of a second has every consequence.
	soakSettings = "write_ack: replica, down_after: 500ms"
	soakLoops    = 2
	// restingShards are in the pool at the start and at the end. Another comes and goes.
	restingShards = 2
)

// soakPool is the processes of a soak.
type soakPool struct {
	proxies []*keyway
	shards  []*soakShard
	// etcd is the setting for it, if there is one.
	etcd string
}

// soakShard is the servers of one shard, whether or not that is in the pool.
type soakShard struct {
	name    string
	stock   bool
	servers []*testkit.Redis
	// struck is held during a fault, since write_ack promises nothing about two in one shard.
	struck sync.Mutex
}

func startSoakPool(t *testing.T, shared bool) *soakPool {
	testkit.Busy(t)
	p := &soakPool{
		proxies: []*keyway{newKeyway(t)},
		shards: []*soakShard{
			{name: "a", servers: []*testkit.Redis{startStore(t), startStore(t), startStore(t)}},
			{name: "b", servers: []*testkit.Redis{startQuickRedis(t), startQuickRedis(t), startQuickRedis(t)}, stock: true},
			{name: "c", servers: []*testkit.Redis{startStore(t), startStore(t)}},
		},
	}
	if shared {
		p.proxies, p.etcd = append(p.proxies, newKeyway(t)), fmt.Sprintf("etcd: [%q]", testkit.StartEtcd(t, "http").Addr)
	}
	for _, k := range p.proxies {
		k.start("--pprof", "--loops", fmt.Sprint(soakLoops), "--config", p.configure(k, "timeout: 1s", "split"))
	}
	p.proxies[0].awaitReplicas()
	for _, k := range p.proxies {
		c := k.dial()
		c.Expect(bulk(appendScriptID()), "SCRIPT", "LOAD", appendScript)
		c.Close()
	}
	return p
}

func (p *soakPool) configure(k *keyway, settings, hotKeyMode string) (path string) {
	var shards []string
	for _, shard := range p.shards[:restingShards] {
		addresses := shard.addresses()
		shards = append(shards, fmt.Sprintf("{name: %s, primary: '%s', replicas: ['%s']}", shard.name, addresses[0], strings.Join(addresses[1:], "', '")))
	}
	settings += ", hotkey: {cool_after: 500ms, copy_life: 1s, mode: " + hotKeyMode + "}"
	return k.write("keyway.yaml", fmt.Sprintf("%s\npools:\n- {%s, %s, shards: [%s]}\n", p.etcd, soakSettings, settings, strings.Join(shards, ", ")))
}

func (s *soakShard) addresses() (addresses []string) {
	for _, server := range s.servers {
		addresses = append(addresses, server.Addr)
	}
	return addresses
}

// in returns the shard's status, or nil while it is not part of the pool.
func (s *soakShard) in(pool admin.PoolStatus) *admin.ShardStatus {
	if index := slices.IndexFunc(pool.Shards, func(shard admin.ShardStatus) bool { return shard.Name == s.name }); index >= 0 {
		return &pool.Shards[index]
	}
	return nil
}

// awaitStatus returns the pool's status once accept has no objection to it.
func (s *soak) awaitStatus(what string, accept func(admin.PoolStatus) error) (pool admin.PoolStatus, err error) {
	err = s.persist(what, func() error {
		status, err := s.proxies[0].admin().Status(s.ctx, "")
		if err != nil {
			return err
		}
		pool = status.Pools[0]
		return accept(pool)
	})
	return pool, err
}
