package pubsub

import (
	"sync"

	"keyway/internal/redis/command"
	"keyway/internal/redis/glob"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
)

// Audience counts a pool's subscribers over all loops, for PUBLISH and PUBSUB.
type Audience struct {
	mutex  sync.RWMutex
	counts [kinds]map[string]int
}

func (a *Audience) change(kind Kind, name string, by int) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if a.counts[kind] == nil {
		a.counts[kind] = map[string]int{}
	}
	counts := a.counts[kind]
	if counts[name] += by; counts[name] == 0 {
		delete(counts, name)
	}
}

// Topics is the number of topics of a kind that have a subscriber.
func (a *Audience) Topics(kind Kind) int {
	a.mutex.RLock()
	defer a.mutex.RUnlock()
	return len(a.counts[kind])
}

// Receivers is the reply to PUBLISH or SPUBLISH.
func (a *Audience) Receivers(cmd *call.Call) int {
	a.mutex.RLock()
	defer a.mutex.RUnlock()
	kind, channel := kindOf(cmd.Spec), cmd.Args[1]
	total := a.counts[kind][string(channel)]
	if kind == Channel {
		for pattern, count := range a.counts[Pattern] {
			if glob.Match([]byte(pattern), channel, false) {
				total += count
			}
		}
	}
	return total
}

// Describe answers PUBSUB's subcommands.
func (a *Audience) Describe(cmd *call.Call) []byte {
	if cmd.Spec.Name == "pubsub|numpat" {
		return outcome.Int(a.Topics(Pattern)).Raw
	}
	a.mutex.RLock()
	defer a.mutex.RUnlock()
	counts, operands := a.counts[kindOf(cmd.Spec)], cmd.Args[2:]
	if cmd.Spec.Name == "pubsub|numsub" || cmd.Spec.Name == "pubsub|shardnumsub" {
		reply := resp.AppendArrayHeader(nil, 2*len(operands))
		for _, channel := range operands {
			reply = resp.AppendInt(resp.AppendBulk(reply, channel), int64(counts[string(channel)]))
		}
		return reply
	}
	if len(operands) > 1 {
		return outcome.Error(command.BadSubcommand(cmd.Spec, cmd.Args)).Raw
	}
	var channels []string
	for channel := range counts {
		if len(operands) == 0 || glob.Match(operands[0], []byte(channel), false) {
			channels = append(channels, channel)
		}
	}
	return resp.AppendCommand(nil, channels...)
}

// Counting returns a receiver that puts the number of real subscribers in the place of a shard's reply to PUBLISH, which counts hubs.
func (a *Audience) Counting(cmd *call.Call, to link.Receiver) link.ReceiverFunc {
	receivers := a.Receivers(cmd)
	return func(reply outcome.Reply) {
		if !reply.IsError() {
			reply = outcome.Int(receivers)
		}
		to.Receive(0, reply)
	}
}
