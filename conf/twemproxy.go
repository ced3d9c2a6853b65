package conf

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"keyway/hotkey"
	"keyway/router"
)

const (
	twemproxyBacklog      = 512
	twemproxyFailureLimit = 2
	twemproxyRetryAfter   = 30 * time.Second
	// memcachedPort is left out of a server's default name, as libmemcached leaves it out.
	memcachedPort = "11211"

	memcachedNotice = `without "redis: true" this is a memcached pool, and Keyway speaks only Redis`
)

func twemproxyHashes() []router.Hash {
	return []router.Hash{
		router.OneAtATime, router.MD5, router.CRC16, router.CRC32, router.CRC32a, router.FNV164,
		router.FNV1a64, router.FNV132, router.FNV1a32, router.Hsieh, router.Murmur, router.Jenkins,
	}
}

// isTwemproxy tells the formats apart: Keyway's has a list of pools, and twemproxy's
// has a mapping for each pool, with keys that Keyway's never uses.
func isTwemproxy(root setting) bool {
	top, _ := root.entries() // Whichever reader follows reports the error.
	if slices.ContainsFunc(top, func(e entry) bool { return e.key == "pools" && e.node.Kind == yaml.SequenceNode }) {
		return false
	}
	return slices.ContainsFunc(top, func(pool entry) bool {
		keys, _ := pool.entries()
		return slices.ContainsFunc(keys, func(e entry) bool { return e.key == "servers" || e.key == "redis" })
	})
}

func (l *loader) readTwemproxy(root setting) error {
	l.Twemproxy, root.source.literalNull = true, true
	entries, err := root.entries()
	if err != nil {
		return err
	}
	if len(entries) == 0 {
		return root.errorf("there are no pools; a twemproxy file needs at least one")
	}
	for _, entry := range entries {
		if entry.node.Kind != yaml.MappingNode {
			root.line = entry.line
			return root.errorf("%s is not a pool; a twemproxy file holds only pools, each with listen, redis and servers", shown(entry.key))
		}
		if err := l.readTwemproxyPool(entry); err != nil {
			return err
		}
	}
	if len(l.pools) == 0 {
		return entries[0].at("redis").errorf("%s; the file has no Redis pool", memcachedNotice)
	}
	return nil
}

func (l *loader) readTwemproxyPool(e entry) error {
	p := &placedPool{place: e.setting, Pool: Pool{
		Name: e.key, Twemproxy: true, Backlog: twemproxyBacklog, ShardConnections: 1,
		HotKeys: hotkey.Settings{Mode: hotkey.Detect},
		Routing: router.Spec{Twemproxy: true, Strategy: router.Ketama, Hash: router.FNV1a64},
	}}
	var (
		redis, autoEject bool
		servers          []weightedShard
		eject            = Eject{FailureLimit: twemproxyFailureLimit, RetryAfter: twemproxyRetryAfter}
		truth            = map[string]bool{"true": true, "false": false}
	)
	err := fields{
		"listen":               p.listen(parseTwemproxyListen),
		"hash":                 oneOf(&p.Routing.Hash, byName(twemproxyHashes()...)),
		"hash_tag":             nonEmptyText(&p.Routing.HashTag),
		"distribution":         oneOf(&p.Routing.Strategy, byName(router.Ketama, router.Modula, router.Random)),
		"timeout":              milliseconds(&p.Timeout),
		"backlog":              number(&p.Backlog, 0, maxNumber),
		"client_connections":   number(&p.MaxClients, 0, maxNumber),
		"redis":                oneOf(&redis, truth),
		"redis_auth":           nonEmptyText(&p.Password),
		"redis_db":             number(&p.Database, 0, maxNumber),
		"preconnect":           oneOf(&p.Preconnect, truth),
		"tcpkeepalive":         oneOf(&p.TCPKeepAlive, truth),
		"auto_eject_hosts":     oneOf(&autoEject, truth),
		"server_connections":   number(&p.ShardConnections, 1, maxNumber),
		"server_retry_timeout": milliseconds(&eject.RetryAfter),
		"server_failure_limit": number(&eject.FailureLimit, 0, maxNumber),
		"servers":              list(&servers, func(server *weightedShard) decoder { return scalar(server, parseServer) }),
	}.decode(e.setting)
	switch {
	case err != nil:
		return err
	case !redis:
		l.MemcachedPools = append(l.MemcachedPools, e.key)
		l.warn(e.at("redis"), memcachedNotice+"; it is not served, so leave it to twemproxy")
		return nil
	case p.Listen == Address{}:
		return e.at("listen").errorf("missing; give host:port or a socket path")
	}
	p.ShardPassword = p.Password
	p.setShards(servers)
	if autoEject {
		eject.FailureLimit = max(eject.FailureLimit, 1) // twemproxy checks it only after a failure.
		p.Eject = &eject
		l.warn(e.at("auto_eject_hosts"), "a failing server's keys move to the others and back, so reads can return overwritten values; use it only for caches")
	}
	if p.ShardConnections > 1 {
		l.warn(e.at("server_connections"), "Keyway keeps one link per loop to each server, so that a client's commands stay in order")
	}
	if p.MaxClients > 0 {
		l.warn(e.at("client_connections"), "Keyway enforces this limit, which twemproxy 0.5.0 ignores; set it to 0 for none")
	}
	l.pools = append(l.pools, *p)
	return nil
}

func milliseconds(target *time.Duration) decoder {
	return scalar(target, func(text string) (time.Duration, error) {
		count, err := parseNumber(text, 0, maxNumber)
		if err != nil {
			return 0, fmt.Errorf("%w (milliseconds)", err)
		}
		return time.Duration(count) * time.Millisecond, nil
	})
}

func parseTwemproxyListen(text string) (Address, error) {
	if isSocketPath(text) {
		return parseSocket(text)
	}
	host, port, _ := cutLast(text, ":")
	if host == "" || port == "" {
		return Address{}, fmt.Errorf("%s is not host:port or a socket path", shown(text))
	}
	return tcpAddress(strings.Trim(host, "[]"), port) // twemproxy writes IPv6 without brackets.
}

// parseServer reads "host:port:weight" or "/path:weight", and an optional name after
// a space. The default name decides the server's keys, so it keeps the spelling of
// the file, as in twemproxy.
func parseServer(text string) (server weightedShard, err error) {
	location, explicitName, _ := cutLast(text, " ")
	location, weight, _ := cutLast(location, ":")
	host, port, hasPort := cutLast(location, ":")
	switch {
	case isSocketPath(location):
		server.Name = location + ":"
		server.Primary, err = parseSocket(location)
	case hasPort:
		server.Name = location
		if strings.TrimLeft(port, "0") == memcachedPort {
			server.Name = host
		}
		server.Primary, err = tcpAddress(strings.Trim(host, "[]"), port)
	default:
		err = errors.New("a part is missing")
	}
	server.Name = cmp.Or(explicitName, server.Name)
	var weightErr error
	if server.weight, weightErr = parseNumber(weight, 1, maxNumber); weightErr != nil {
		weightErr = fmt.Errorf("the weight is not a whole number from 1 to %d", maxNumber)
	}
	if err := cmp.Or(err, weightErr, server.Primary.checkDialable()); err != nil {
		return server, fmt.Errorf(`%w; a server is "host:port:weight" or "/path:weight", then an optional name`, err)
	}
	return server, nil
}
