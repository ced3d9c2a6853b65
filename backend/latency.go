package backend

import (
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strings"
	"time"

	"keyway/internal/redis/command"
	"keyway/internal/redis/reply"
)

func latencyCommands() handlers {
	return handlers{
		"latency|histogram": latencyHistogram,
		"latency|latest":    latencyLatest,
		"latency|history":   latencyHistory,
		"latency|reset":     latencyReset,
		"latency|graph":     latencyGraph,
		"latency|doctor":    latencyDoctor,
	}
}

// histogram counts in bucket i the durations of up to 2^i microseconds, and in
// the last one all that are longer too.
type histogram [21]int64

func (h *histogram) add(took time.Duration) {
	h[min(bits.Len64(uint64(max(took-1, 0)/time.Microsecond)), len(h)-1)]++
}

func latencyHistogram(c *client, args [][]byte) error {
	mark, commands := c.Reply.Mark(), 0
	for spec := range command.All() {
		stats := &c.server.stats.commands[spec.ID]
		names := func(arg []byte) bool {
			return command.IsName(arg, spec.Name) || spec.Parent != nil && command.IsName(arg, spec.Parent.Name)
		}
		if stats.calls == 0 || len(args) > 2 && !slices.ContainsFunc(args[2:], names) {
			continue
		}
		commands++
		c.Reply.String(spec.Name)
		c.Reply.Map(2)
		c.Reply.IntField("calls", stats.calls)
		c.Reply.String("histogram_usec")
		bucketsMark, buckets, total := c.Reply.Mark(), 0, int64(0)
		for bucket, count := range stats.durations {
			total += count
			if count > 0 {
				c.Reply.Int(1 << bucket)
				c.Reply.Int64(total)
				buckets++
			}
		}
		c.Reply.MapAt(bucketsMark, buckets)
	}
	c.Reply.MapAt(mark, commands)
	return nil
}

// maxSpikes bounds the history of one kind of event.
const maxSpikes = 160

// spikes records the commands that took latency-monitor-threshold or longer: the
// worst of each second.
type spikes struct {
	history     []spike
	worstMillis int64
}

type spike struct{ unixSeconds, millis int64 }

func (s *Server) recordSpike(spec *command.Spec, took time.Duration) {
	event := "command"
	if spec.Flags.Has(command.Fast) {
		event = "fast-command"
	}
	record, now := s.spikes[event], spike{int64(s.clock.Unix() / time.Second), took.Milliseconds()}
	record.worstMillis = max(record.worstMillis, now.millis)
	if last := len(record.history) - 1; last >= 0 && record.history[last].unixSeconds == now.unixSeconds {
		record.history[last].millis = max(record.history[last].millis, now.millis)
	} else {
		record.history = append(record.history[max(len(record.history)-maxSpikes+1, 0):], now)
	}
	s.spikes[event] = record
}

func latencyLatest(c *client, _ [][]byte) error {
	c.Reply.Array(len(c.server.spikes))
	for event, record := range c.server.spikes {
		latest := record.history[len(record.history)-1]
		c.Reply.Array(4)
		c.Reply.IntField(event, latest.unixSeconds)
		c.Reply.Int64(latest.millis)
		c.Reply.Int64(record.worstMillis)
	}
	return nil
}

func latencyHistory(c *client, args [][]byte) error {
	history := c.server.spikes[string(args[2])].history
	c.Reply.Array(len(history))
	for _, spike := range history {
		c.Reply.Array(2)
		c.Reply.Int64(spike.unixSeconds)
		c.Reply.Int64(spike.millis)
	}
	return nil
}

func latencyReset(c *client, args [][]byte) error {
	before := len(c.server.spikes)
	if len(args) == 2 {
		clear(c.server.spikes)
	}
	for _, event := range args[2:] {
		delete(c.server.spikes, string(event))
	}
	c.Reply.Int(before - len(c.server.spikes))
	return nil
}

func latencyGraph(c *client, args [][]byte) error {
	const barWidth = 50
	record, found := c.server.spikes[string(args[2])]
	if !found {
		return reply.Errorf("ERR No samples available for event '%s'", command.Echoed(args[2]))
	}
	var graph strings.Builder
	for _, spike := range record.history {
		bar := strings.Repeat("#", int(barWidth*spike.millis/record.worstMillis))
		fmt.Fprintf(&graph, "%s %-*s %d ms\n", time.Unix(spike.unixSeconds, 0).UTC().Format(time.DateTime), barWidth, bar, spike.millis)
	}
	c.Reply.Verbatim(graph.String())
	return nil
}

func latencyDoctor(c *client, _ [][]byte) error {
	s := c.server
	var findings strings.Builder
	for _, event := range slices.Sorted(maps.Keys(s.spikes)) {
		fmt.Fprintf(&findings, "%s: %d latency spikes, the worst of %d ms. SLOWLOG GET names slow commands.\n",
			event, len(s.spikes[event].history), s.spikes[event].worstMillis)
	}
	switch {
	case s.settings.SpikeMillis == 0:
		findings.WriteString("Latency monitoring is off. CONFIG SET latency-monitor-threshold <milliseconds> turns it on.\n")
	case len(s.spikes) == 0:
		findings.WriteString("No latency spike has been seen.\n")
	}
	c.Reply.Verbatim(findings.String())
	return nil
}
