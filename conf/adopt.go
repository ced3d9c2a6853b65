package conf

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"

	"keyway/router"
)

// Adoption is twemproxy's pools in Keyway's format.
type Adoption struct {
	// Config is the text of the config file, passwords included.
	Config string `json:"config"`
	// Changes say what will behave differently under it.
	Changes []string `json:"changes"`
}

// Adopt turns pools, which are some or all of a twemproxy file's, into a config under which
// every key stays on its server, or says why a pool cannot have one.
func Adopt(file *Config, pools ...Pool) (adoption Adoption, err error) {
	natives := slices.Clone(pools)
	for i := range natives {
		p := &natives[i]
		if err := p.checkAdoptable(); err != nil {
			return Adoption{}, fmt.Errorf("pool %q cannot be adopted: %w", p.Name, err)
		}
		p.Routing.HashTag, p.Backlog = cmp.Or(p.Routing.HashTag, router.NoHashTag), max(p.Backlog, 1)
	}
	if adoption.Config, err = FormatNative(natives...); err != nil {
		return Adoption{}, err
	}
	// What counts is how the text is read, so the placements are compared after reading it.
	if natives, err = readAdopted(adoption.Config); err != nil {
		return Adoption{}, err
	}
	for i, p := range pools {
		changes, err := p.changesUnder(natives[i])
		if err != nil {
			return Adoption{}, fmt.Errorf("pool %q cannot be adopted: %w", p.Name, err)
		}
		for _, change := range append(changes, p.sharing(file.Pools)...) {
			adoption.Changes = append(adoption.Changes, fmt.Sprintf("pool %q: %s", p.Name, change))
		}
	}
	for _, name := range file.MemcachedPools {
		adoption.Changes = append(adoption.Changes, fmt.Sprintf("pool %q: left out, since it is a memcached pool; keep a twemproxy for it", name))
	}
	adoption.Changes = append(adoption.Changes,
		"the placement is stored in data_dir and changes only through `keyway shard`, `rebalance` and `reshard`; stop every twemproxy before the first move",
		"the admin server listens on "+defaultAdmin+", and twemproxy's stats port is gone",
		"hot keys may be split into copies on the servers unless hotkey.mode says otherwise")
	return adoption, nil
}

func (p *Pool) checkAdoptable() error {
	if p.Routing.Strategy == router.Random {
		return errors.New("distribution random gives keys no owner; keep serving it from the twemproxy file")
	}
	names := map[Address]string{}
	for _, shard := range p.Shards {
		if other, taken := names[shard.Primary]; taken {
			return fmt.Errorf("%q and %q are both %s, and a move needs a server for each shard", other, shard.Name, shard.Primary)
		}
		names[shard.Primary] = shard.Name
	}
	return nil
}

// sharing describes a server that another of the pools uses too.
func (p *Pool) sharing(all []Pool) (changes []string) {
	servers := map[Address]bool{}
	for _, shard := range p.Shards {
		servers[shard.Primary] = true
	}
	for _, other := range all {
		shared := slices.IndexFunc(other.Shards, func(shard Shard) bool { return servers[shard.Primary] })
		if other.Name != p.Name && shared >= 0 {
			return []string{fmt.Sprintf("pool %q uses %s too; give each pool its own servers before a move, which could take or delete the other's keys",
				other.Name, other.Shards[shared].Primary)}
		}
	}
	return nil
}

func readAdopted(text string) ([]Pool, error) {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		return nil, err
	}
	l := newLoader()
	if err := l.readNative(newSetting("the adopted config", document.Content[0]), layers{}); err != nil {
		return nil, err
	}
	config, err := l.finish()
	if err != nil {
		return nil, err
	}
	return config.Pools, nil
}

func (p *Pool) changesUnder(native Pool) ([]string, error) {
	theirs, theirErr := router.New(p.Routing)
	ours, ourErr := router.New(native.Routing)
	if err := cmp.Or(theirErr, ourErr); err != nil {
		return nil, err
	}
	plan := router.Compare(theirs, ours, nil)
	if sources := plan.Sources(); len(sources) > 0 {
		return nil, fmt.Errorf("keys would leave %q", sources)
	}
	changes := plan.Warnings
	if p.Eject != nil {
		changes = append(changes, "auto_eject_hosts is dropped: a failing server's keys get errors and do not go to the others; "+
			"`keyway check` finds keys that past ejections left behind")
	}
	if p.IsExposed() {
		changes = append(changes, "protected_mode is off, so any client that can reach the pool still has full access; set a password")
	}
	if p.ShardConnections > 1 {
		changes = append(changes, "server_connections is dropped: Keyway keeps one link per loop to each server")
	}
	if p.MaxClients > 0 {
		changes = append(changes, "client_connections becomes max_clients, which is enforced; twemproxy 0.5.0 ignores it")
	}
	return changes, nil
}
