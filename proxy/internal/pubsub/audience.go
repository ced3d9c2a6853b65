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

// Audience counts a pool's subscribers over all loops and all its [Peer]s, for PUBLISH and PUBSUB.
type Audience struct {
	mutex   sync.RWMutex
	tallies [kinds]map[string]tally
	peers   []*Peer
}

// tally counts a topic's subscribers at this proxy, and at all proxies.
type tally struct{ own, all int }

func (a *Audience) change(kind Kind, name string, by int) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	topic := topicName{kind, name}
	a.add(topic, tally{own: by, all: by})
	for _, p := range a.peers {
		p.note(topic)
		p.sendNext()
	}
}

func (a *Audience) add(topic topicName, by tally) {
	if a.tallies[topic.kind] == nil {
		a.tallies[topic.kind] = map[string]tally{}
	}
	tallies := a.tallies[topic.kind]
	sum := tally{own: tallies[topic.name].own + by.own, all: tallies[topic.name].all + by.all}
	if tallies[topic.name] = sum; sum.all == 0 {
		delete(tallies, topic.name)
	}
}

// Topics is the number of topics of a kind that have a subscriber.
func (a *Audience) Topics(kind Kind) int {
	a.mutex.RLock()
	defer a.mutex.RUnlock()
	return len(a.tallies[kind])
}

// Receivers is the reply to PUBLISH or SPUBLISH.
func (a *Audience) Receivers(cmd *call.Call) int { return a.Count(kindOf(cmd.Spec), cmd.Args[1]) }

// Count is how many would receive a message.
func (a *Audience) Count(kind Kind, channel []byte) int {
	a.mutex.RLock()
	defer a.mutex.RUnlock()
	total := a.tallies[kind][string(channel)].all
	if kind == Channel {
		for pattern, t := range a.tallies[Pattern] {
			if glob.Match([]byte(pattern), channel, false) {
				total += t.all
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
	tallies, operands := a.tallies[kindOf(cmd.Spec)], cmd.Args[2:]
	if cmd.Spec.Name == "pubsub|numsub" || cmd.Spec.Name == "pubsub|shardnumsub" {
		reply := resp.AppendArrayHeader(nil, 2*len(operands))
		for _, channel := range operands {
			reply = resp.AppendInt(resp.AppendBulk(reply, channel), int64(tallies[string(channel)].all))
		}
		return reply
	}
	if len(operands) > 1 {
		return outcome.Error(command.BadSubcommand(cmd.Spec, cmd.Args)).Raw
	}
	var channels []string
	for channel := range tallies {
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
