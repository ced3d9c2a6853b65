package conf

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"keyway/router"
)

type nativeFile struct {
	Pools []nativeEntry `yaml:"pools"`
}

type nativeEntry struct {
	Name             string          `yaml:"name"`
	Listen           string          `yaml:"listen"`
	Timeout          string          `yaml:"timeout,omitempty"`
	Security         securityEntry   `yaml:",inline"`
	Database         int             `yaml:"database,omitempty"`
	MaxClients       int             `yaml:"max_clients,omitempty"`
	Backlog          int             `yaml:"backlog"`
	Preconnect       bool            `yaml:"preconnect,omitempty"`
	TCPKeepAlive     bool            `yaml:"tcp_keepalive"`
	CrossShardWrites bool            `yaml:"cross_shard_writes"`
	Strategy         router.Strategy `yaml:"strategy"`
	Hash             router.Hash     `yaml:"hash,omitempty"`
	HashTag          string          `yaml:"hash_tag"`
	Partitions       int             `yaml:"partitions,omitempty"`
	NumericID        bool            `yaml:"numeric_id,omitempty"`
	Failover         string          `yaml:"failover,omitempty"`
	Sentinels        []string        `yaml:"sentinels,omitempty,flow"`
	Shards           []shardEntry    `yaml:"shards"`
	Ranges           []rangeEntry    `yaml:"ranges,omitempty"`
	Routes           []routeEntry    `yaml:"routes,omitempty"`
}

type shardEntry struct {
	Name     string   `yaml:"name"`
	Primary  string   `yaml:"primary,omitempty"`
	Replicas []string `yaml:"replicas,omitempty,flow"`
	Weight   int      `yaml:"weight"`
}

type rangeEntry struct {
	From  string `yaml:"from,omitempty"`
	Shard string `yaml:"shard"`
}

type routeEntry struct {
	Prefix string `yaml:"prefix"`
	Shard  string `yaml:"shard,omitempty"`
	Pool   string `yaml:"pool,omitempty"`
}

type twemproxyEntry struct {
	Listen       string          `yaml:"listen"`
	Redis        bool            `yaml:"redis"`
	Distribution router.Strategy `yaml:"distribution"`
	Hash         router.Hash     `yaml:"hash"`
	HashTag      string          `yaml:"hash_tag,omitempty"`
	Timeout      int64           `yaml:"timeout,omitempty"`
	Password     string          `yaml:"redis_auth,omitempty"`
	Database     int             `yaml:"redis_db,omitempty"`
	MaxClients   int             `yaml:"client_connections,omitempty"`
	Backlog      int             `yaml:"backlog"`
	Preconnect   bool            `yaml:"preconnect,omitempty"`
	TCPKeepAlive bool            `yaml:"tcpkeepalive,omitempty"`
	Servers      []string        `yaml:"servers"`
}

// FormatNative writes a config file in Keyway's format with the pools' connection and security
// settings, routing and servers.
func FormatNative(pools ...Pool) (string, error) {
	var file nativeFile
	for _, p := range pools {
		if p.Embedded {
			return "", fmt.Errorf("pool %q has embedded shards, which a config only counts", p.Name)
		}
		spec := p.Routing
		entry := nativeEntry{
			Name: p.Name, Listen: p.Listen.withMode(), Security: p.securityEntry(),
			Database: p.Database, MaxClients: p.MaxClients, Backlog: p.Backlog, Preconnect: p.Preconnect, TCPKeepAlive: p.TCPKeepAlive,
			CrossShardWrites: p.CrossShardWrites, Strategy: spec.Strategy, Hash: spec.Hash, HashTag: cmp.Or(spec.HashTag, "{}"),
			Partitions: spec.Partitions, NumericID: spec.NumericID,
			Sentinels: spelled(p.Failover.Sentinels),
		}
		if p.BusyTimeout == 0 {
			entry.Timeout = p.Timeout.String()
		}
		if p.Failover.Off {
			entry.Failover = "off"
		}
		texts := []string{spec.HashTag}
		for i, shard := range spec.Shards {
			listed := shardEntry{Name: shard.Name, Weight: max(shard.Weight, 1)}
			if !p.Failover.BySentinels() {
				listed.Primary, listed.Replicas = p.Shards[i].Primary.Addr, spelled(p.Shards[i].Replicas)
			}
			entry.Shards = append(entry.Shards, listed)
		}
		for _, interval := range spec.Ranges {
			entry.Ranges, texts = append(entry.Ranges, rangeEntry(interval)), append(texts, interval.From)
		}
		for _, route := range spec.Routes {
			entry.Routes, texts = append(entry.Routes, routeEntry(route)), append(texts, route.Prefix)
		}
		if !utf8.ValidString(strings.Join(texts, " ")) {
			return "", fmt.Errorf("pool %q has a bound, prefix or tag that is not UTF-8, which a config cannot spell", p.Name)
		}
		file.Pools = append(file.Pools, entry)
	}
	return formatYAML(file)
}

// FormatTwemproxy writes a twemproxy file under which every key of the pool is where
// placement has it, or says why there is none. The pool's shards must be placement's.
func FormatTwemproxy(p Pool, placement *router.Placement) (string, error) {
	spec, err := twemproxySpec(placement)
	switch {
	case p.Embedded:
		return "", errors.New("its shards are embedded, and end with the proxy")
	case err != nil:
		return "", err
	case p.Password != p.ShardPassword:
		return "", errors.New("password and shard_password differ, and twemproxy has one redis_auth for both")
	}
	if err := p.Security.checkForTwemproxy(); err != nil {
		return "", err
	}
	entry := twemproxyEntry{
		Listen: p.Listen.forTwemproxy(), Redis: true, Distribution: spec.Strategy, Hash: spec.Hash, HashTag: spec.HashTag,
		Timeout: max(p.Timeout, p.BusyTimeout).Milliseconds(), Password: p.Password, Database: p.Database, MaxClients: p.MaxClients,
		Backlog: p.Backlog, Preconnect: p.Preconnect, TCPKeepAlive: p.TCPKeepAlive,
	}
	for i, shard := range spec.Shards {
		address := p.Shards[i].Primary
		if strings.Contains(shard.Name, " ") || strings.HasPrefix(address.Addr, "./") {
			return "", fmt.Errorf("shard %q: twemproxy takes no space in a name, and no relative path", shard.Name)
		}
		entry.Servers = append(entry.Servers, fmt.Sprintf("%s:%d %s", address.forTwemproxy(), shard.Weight, shard.Name))
	}
	return formatYAML(map[string]twemproxyEntry{p.Name: entry})
}

// twemproxySpec returns the settings from which twemproxy derives the same owners.
func twemproxySpec(placement *router.Placement) (router.Spec, error) {
	const remedy = "`keyway reshard --strategy ketama --hash murmur` moves keys to where twemproxy looks for them"
	spec := placement.Spec()
	switch {
	case spec.Twemproxy:
		return spec, nil
	case len(spec.Routes) > 0:
		return spec, errors.New("it has routes, and twemproxy has none; `keyway route remove` removes one that leads to a shard")
	case spec.Strategy != router.Ketama && spec.Strategy != router.Modula:
		return spec, fmt.Errorf("twemproxy has no %s strategy; %s", spec.Strategy, remedy)
	case spec.Hash == router.XXHash:
		return spec, fmt.Errorf("twemproxy has no xxhash; %s", remedy)
	}
	if spec.Twemproxy = true; spec.HashTag == router.NoHashTag {
		spec.HashTag = ""
	}
	theirs, err := router.New(spec)
	if err != nil {
		return spec, err
	}
	if plan := router.Compare(placement, theirs, nil); len(plan.Sources()) > 0 {
		return spec, fmt.Errorf("twemproxy would look for %.1f%% of the keys on other shards; `keyway reshard --strategy %s` moves them there",
			100*plan.Moved, spec.Strategy)
	}
	return spec, nil
}

func spelled(addresses []Address) (texts []string) {
	for _, address := range addresses {
		texts = append(texts, address.Addr)
	}
	return texts
}

func (a Address) withMode() string {
	if a.Mode == 0 {
		return a.Addr
	}
	return fmt.Sprintf("%s %04o", a.Addr, uint32(a.Mode))
}

// forTwemproxy leaves out the brackets of IPv6, and names the wildcard host.
func (a Address) forTwemproxy() string {
	if a.Network == Unix {
		return a.withMode()
	}
	host, port := a.hostPort()
	return cmp.Or(host, "0.0.0.0") + ":" + port
}

func formatYAML[File nativeFile | map[string]twemproxyEntry](file File) (string, error) {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(file), encoder.Close())
	return text.String(), err
}
