package conf

import (
	"cmp"
	"fmt"
	"maps"

	"keyway/hotkey"
	"keyway/router"
)

// readNative reads a file in Keyway's own format. Settings outside the pools go into
// layers, where a variable or a flag may override them.
func (l *loader) readNative(root setting, layers layers) error {
	l.Admin = defaultAdmin
	top := fields{
		"pools":     list(&l.pools, l.nativePool),
		"etcd":      l.etcd,
		"admin_tls": adminTLS(&l.AdminTLS),
	}
	for key, check := range newLoader().processFields() {
		top[key] = func(s setting) error {
			if err := check(s); err != nil { // A mistake in the file is one even while overridden.
				return err
			}
			return layers.MergeConfigMap(map[string]any{key: s})
		}
	}
	if err := top.decode(root); err != nil || len(l.pools) > 0 {
		return err
	}
	if l.File != "" {
		l.warn(root, "the file lists no pools, so one pool is served from embedded shards")
	}
	l.pools = make([]placedPool, 1)
	return l.nativePool(&l.pools[0])(setting{source: root.source, node: emptyMapping()})
}

func (l *loader) nativePool(p *placedPool) decoder {
	return func(s setting) error {
		*p = placedPool{place: s, listenPlace: s.at("listen"), Pool: Pool{
			Name: defaultPoolName, Listen: Address{Network: TCP, Addr: defaultListen},
			Timeout: defaultTimeout, BusyTimeout: defaultBusyTimeout, Backlog: defaultBacklog, ShardConnections: 1, TCPKeepAlive: true,
			HotKeys: hotkey.Settings{Mode: hotkey.Split}, CrossShardWrites: true, Balance: BalanceAdvise,
		}}
		var shards []weightedShard
		var embedded int
		all := fields{
			"name":     name(&p.Name),
			"shards":   list(&shards, nativeShard),
			"cluster":  list(&p.Cluster, shardAddress),
			"embedded": number(&embedded, 1, maxEmbedded),
			"hotkey":   hotKeyFields(&p.HotKeys).decode,
			"balance":  oneOf(&p.Balance, balanceModes()),
			"protect":  protections(&p.Protections),
			"backup":   p.Backup.decode,
			"mirror":   p.Mirror.decode,

			"shard_persistence":      turnedOff(&p.ShardsInMemory),
			"shard_maxmemory":        nonEmptyText(&p.ShardMaxMemory),
			"shard_maxmemory_policy": nonEmptyText(&p.ShardMaxMemoryPolicy),
		}
		maps.Copy(all, p.connectionFields())
		maps.Copy(all, p.replicaFields())
		maps.Copy(all, p.Failover.fields())
		maps.Copy(all, p.securityFields())
		maps.Copy(all, p.trafficFields())
		maps.Copy(all, routingFields(&p.Routing))
		if err := all.decode(s); err != nil {
			return err
		}
		if p.HotKeys.ModeIsDefault = !s.holds("hotkey.mode"); s.holds("cluster") {
			return p.settleCluster()
		}
		if p.Embedded = len(shards) == 0; p.Embedded {
			shards = embeddedShards(embedded)
		} else if embedded > 0 {
			return s.at("embedded").errorf("a pool has either embedded or shards, not both")
		} else if p.ShardMaxMemory+p.ShardMaxMemoryPolicy != "" || p.ShardsInMemory {
			return s.errorf("shard_maxmemory, its policy and shard_persistence are for embedded shards; set maxmemory and appendonly on the listed ones")
		}
		p.setShards(shards)
		return cmp.Or(p.checkServers(), p.checkWriteAck())
	}
}

func (p *placedPool) connectionFields() fields {
	all := fields{
		"listen":             p.listen(ParseAddress),
		"timeout":            replacing(&p.BusyTimeout, duration(&p.Timeout)),
		"database":           number(&p.Database, 0, maxNumber),
		"max_clients":        number(&p.MaxClients, 0, maxNumber),
		"backlog":            number(&p.Backlog, 1, maxNumber),
		"preconnect":         boolean(&p.Preconnect),
		"tcp_keepalive":      boolean(&p.TCPKeepAlive),
		"cross_shard_writes": boolean(&p.CrossShardWrites),
	}
	maps.Copy(all, p.accessFields())
	return all
}

func (p *placedPool) listen(parse func(string) (Address, error)) decoder {
	return func(s setting) error {
		p.listenPlace = s
		return scalar(&p.Listen, parse)(s)
	}
}

func routingFields(spec *router.Spec) fields {
	strategies := byName(router.Slot, router.Modulo, router.Jump, router.Ketama, router.Range, router.Modula)
	strategies["consistent"] = router.Ketama
	return fields{
		"strategy":   oneOf(&spec.Strategy, strategies),
		"hash":       oneOf(&spec.Hash, byName(append(twemproxyHashes(), router.XXHash)...)),
		"hash_tag":   nonEmptyText(&spec.HashTag),
		"partitions": number(&spec.Partitions, 1, maxNumber),
		"numeric_id": boolean(&spec.NumericID),
		"ranges": list(&spec.Ranges, func(r *router.Interval) decoder {
			return fields{"from": anyText(&r.From), "shard": shardName(&r.Shard)}.decode
		}),
		"routes": list(&spec.Routes, func(r *router.Route) decoder {
			return fields{"prefix": anyText(&r.Prefix), "shard": shardName(&r.Shard), "pool": name(&r.Pool)}.decode
		}),
	}
}

type weightedShard struct {
	Shard
	weight int
}

func (p *Pool) setShards(shards []weightedShard) {
	for _, shard := range shards {
		p.Shards = append(p.Shards, shard.Shard)
		p.Routing.Shards = append(p.Routing.Shards, router.Shard{Name: shard.Name, Weight: shard.weight})
	}
}

func embeddedShards(count int) []weightedShard {
	if count == 0 {
		count = defaultEmbedded
	}
	shards := make([]weightedShard, count)
	for i := range shards {
		shards[i] = weightedShard{Shard{Name: fmt.Sprintf("shard-%d", i)}, 1}
	}
	return shards
}

func nativeShard(shard *weightedShard) decoder {
	return func(s setting) error {
		shard.weight = 1
		return fields{
			"name":     shardName(&shard.Name),
			"primary":  shardAddress(&shard.Primary),
			"replicas": list(&shard.Replicas, shardAddress),
			"weight":   number(&shard.weight, 1, maxNumber),
		}.decode(s)
	}
}

func shardAddress(target *Address) decoder { return scalar(target, parseShardAddress) }

func parseShardAddress(text string) (Address, error) {
	address, err := ParseAddress(text)
	if err != nil {
		return address, err
	}
	return address, address.checkDialable()
}

// ParseShard checks a shard's name and its server's address, which is empty for an embedded one.
func ParseShard(name, address string) (shard Shard, err error) {
	limit := maxShardNameBytes
	if address == "" {
		limit = maxNameBytes // It names a folder.
	}
	if shard.Name, err = nameOfAtMost(limit)(name); err != nil || address == "" {
		return shard, err
	}
	shard.Primary, err = parseShardAddress(address)
	return shard, err
}
