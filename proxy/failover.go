package proxy

import (
	"errors"
	"fmt"
	"net"
	"strings"

	"keyway/conf"
	"keyway/internal/glob"
	"keyway/internal/resp"
)

// switchChannel is where Redis Sentinel announces a new primary.
const switchChannel = "+switch-master"

var (
	errPrimaryChanged = errors.New("its primary has been replaced")
	errNotPrimary     = errors.New("its primary has become a replica")
	errRestarted      = errors.New("its primary has restarted, and may have lost writes")
)

// SetShards serves a pool's shards from other primaries and replicas, at once and
// whether or not the pool is held. On a shard with replicas, the requests that
// have not been sent and the reads go on to the new primary, and a write that has
// been sent fails. To fail none, hold and drain first.
func (s *Server) SetShards(pool string, shards []conf.Shard) error {
	shared, err := s.pool(pool)
	if err != nil {
		return err
	}
	return s.change(shared, nil, shards)
}

// follow takes on a shard's addresses, and reports whether its primary is another.
func (s *shard) follow(config conf.Shard, fresh []freshness) (moved bool) {
	previous := s.address
	if previous != config.Primary || s.runID != config.RunID { // What was learned is about another process.
		s.closeBreaker()
		s.resetShedder()
	}
	s.address, s.runID = config.Primary, config.RunID
	s.failsOver = s.failsOver || len(config.Replicas) > 0 || s.pool.config.Failover.BySentinels() || s.pool.cluster != nil
	s.followReplicas(config.Replicas, fresh)
	if moved = previous != s.address; moved {
		answers := s.pool.cluster != nil && s.pool.served.layout.Answers(previous.Addr)
		for l := range s.links {
			if l.replica == nil && (!answers || !l.leave()) {
				l.notBefore = 0
				l.startOver(errPrimaryChanged)
			}
		}
		s.pool.hub.announce(switchChannel, strings.Join([]string{s.name, hostAndPort(previous), hostAndPort(s.address)}, " "))
	}
	return moved
}

// hostAndPort is an address as Sentinel writes it. A socket's port is 0.
func hostAndPort(address conf.Address) string {
	if host, port, err := net.SplitHostPort(address.Addr); err == nil {
		return host + " " + port
	}
	return address.Addr + " 0"
}

// announce publishes a message of the proxy's own to this loop's subscribers.
func (h *hub) announce(channel, text string) {
	h.push(h.subscribers[kindChannel][channel], resp.AppendCommand(nil, "message", channel, text))
	for pattern, subscribers := range h.subscribers[kindPattern] {
		if glob.Match([]byte(pattern), []byte(channel), false) {
			h.push(subscribers, resp.AppendCommand(nil, "pmessage", pattern, channel, text))
		}
	}
}

// checkPrimary passes a server that has ROLE disabled, unless it must be a certain process.
func checkPrimary(server *resp.Client, runID string) error {
	if runID != "" {
		info, err := server.Do("INFO", "server")
		if err != nil {
			return fmt.Errorf("INFO failed: %w", err)
		}
		if resp.InfoFields(info.String())["run_id"] != runID {
			return errRestarted
		}
	}
	role, err := server.Do("ROLE")
	if elementAt(role, 0).String() == "slave" {
		return errNotPrimary
	}
	if role.Err() != nil {
		return nil
	}
	return err
}
