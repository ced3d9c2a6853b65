package pubsub

import (
	"maps"
	"time"

	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
)

// maxFailoverWait is how long subscribers are kept for a lost primary to be replaced.
const maxFailoverWait = 30 * time.Second

// gap is a time in which a group does not hear all of a shard's messages. It ends in one of two ways:
// a new primary takes over, which keeps the subscribers, or the same server is heard again, which may
// have been publishing all along. Those that subscribe meanwhile are served by the other shards until then.
type gap struct {
	missing subscribers
	// lostAt is when a connection ended that a failover may yet explain, or 0.
	lostAt  time.Duration
	probing bool
}

// leavesGap reports whether the reply to a subscription means that the shard may lack one that it should have.
func leavesGap(reply outcome.Reply) bool { return reply.IsError() && reply.Failure.Redirect() == nil }

// gapAt returns nil if there is nothing to miss.
func (g *group) gapAt(s *pool.Shard) *gap {
	if s.Retired {
		delete(g.links, s)
	}
	if s.Retired || len(g.members) == 0 {
		delete(g.behind, s)
		return nil
	}
	if g.behind[s] == nil {
		g.behind[s] = &gap{missing: subscribers{}}
	}
	if !g.retry.Armed() {
		g.retry.Reset(link.RelistenDelay)
	}
	return g.behind[s]
}

// fallBehind says that a shard has not taken a member's subscription.
func (g *group) fallBehind(s *pool.Shard, member *Subscriber) {
	if gap := g.gapAt(s); gap != nil {
		gap.missing[member] = struct{}{}
	}
}

// lose says that a connection to a shard has ended, or an attempt has failed.
func (g *group) lose(s *pool.Shard) {
	l, gap := g.links[s], g.gapAt(s)
	if gap == nil {
		return
	}
	if len(gap.missing) < len(g.members) {
		maps.Copy(gap.missing, g.members)
	}
	switch wasConnected, _ := l.LastFailure(); {
	case !wasConnected:
	case !s.FailsOver:
		g.disconnect(s, gap)
	case gap.lostAt == 0:
		gap.lostAt = g.pool.Loop.Elapsed()
	}
}

func (g *group) disconnect(s *pool.Shard, gap *gap) {
	if len(gap.missing) > 0 {
		_, cause := g.linkTo(s).LastFailure()
		g.pool.Logger.Warn("disconnected subscribers that may have missed a shard's messages; if the shard is well, see its client-output-buffer-limit",
			"shard", s.Name, "subscribers", len(gap.missing), "error", cause)
	}
	for member := range gap.missing {
		member.client.Disconnect()
	}
	gap.missing, gap.lostAt = subscribers{}, 0
}

// probe asks one question of each shard that was away before it sends every subscription.
func (g *group) probe() {
	for s, gap := range g.behind {
		if g.gapAt(s) == nil {
			continue
		}
		if gap.lostAt > 0 && g.pool.Loop.Elapsed()-gap.lostAt > maxFailoverWait {
			g.disconnect(s, gap)
		}
		if gap.probing {
			continue
		}
		gap.probing = true
		g.linkTo(s).Ask(func(reply outcome.Reply) {
			if gap.probing = false; !reply.IsError() && g.behind[s] == gap {
				g.disconnect(s, gap)
				g.follow(s)
			}
		}, "PING")
	}
}

// follow ends a shard's gap, if it has one, and sends it every subscription.
func (g *group) follow(s *pool.Shard) {
	delete(g.behind, s)
	for kind, topics := range g.topics {
		for name, subscribed := range topics {
			g.linkTo(s).Ask(func(reply outcome.Reply) {
				if leavesGap(reply) {
					for member := range subscribed.subscribers {
						g.fallBehind(s, member)
					}
				}
			}, Kind(kind).prefix()+"subscribe", name)
		}
	}
}
