package proxy

import (
	"sync"

	"keyway/internal/command"
	"keyway/internal/glob"
	"keyway/internal/resp"
)

// audience counts a pool's subscribers over all loops, for PUBLISH and PUBSUB.
type audience struct {
	mutex  sync.RWMutex
	counts [topicKinds]map[string]int
}

func (a *audience) change(of topic, by int) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if a.counts[of.kind] == nil {
		a.counts[of.kind] = map[string]int{}
	}
	counts := a.counts[of.kind]
	if counts[of.name] += by; counts[of.name] == 0 {
		delete(counts, of.name)
	}
}

// topics is the number of topics of a kind that have a subscriber.
func (a *audience) topics(kind topicKind) int {
	a.mutex.RLock()
	defer a.mutex.RUnlock()
	return len(a.counts[kind])
}

// receivers is the reply to PUBLISH or SPUBLISH.
func (a *audience) receivers(cmd call) int {
	a.mutex.RLock()
	defer a.mutex.RUnlock()
	kind, channel := kindOf(cmd.spec), cmd.args[1]
	total := a.counts[kind][string(channel)]
	if kind == kindChannel {
		for pattern, count := range a.counts[kindPattern] {
			if glob.Match([]byte(pattern), channel, false) {
				total += count
			}
		}
	}
	return total
}

// describe answers PUBSUB's subcommands.
func (a *audience) describe(cmd call) []byte {
	if cmd.spec.Name == "pubsub|numpat" {
		return intReply(a.topics(kindPattern))
	}
	a.mutex.RLock()
	defer a.mutex.RUnlock()
	counts, operands := a.counts[kindOf(cmd.spec)], cmd.args[2:]
	if cmd.spec.Name == "pubsub|numsub" || cmd.spec.Name == "pubsub|shardnumsub" {
		reply := resp.AppendArrayHeader(nil, 2*len(operands))
		for _, channel := range operands {
			reply = resp.AppendInt(resp.AppendBulk(reply, channel), int64(counts[string(channel)]))
		}
		return reply
	}
	if len(operands) > 1 {
		return errorReply(command.BadSubcommand(cmd.spec, cmd.args).Error())
	}
	var channels []string
	for channel := range counts {
		if len(operands) == 0 || glob.Match(operands[0], []byte(channel), false) {
			channels = append(channels, channel)
		}
	}
	return resp.AppendCommand(nil, channels...)
}
