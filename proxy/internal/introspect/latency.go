package introspect

import (
	"maps"
	"slices"
	"strings"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/stats"
	"keyway/proxy/internal/task"
)

// A spike is an event on a shard, such as a slow command or a fork. The pool has those of all its shards that answer.

type spike struct{ unixSeconds, millis int64 }

// LatestSpikes is LATENCY LATEST: for each event, its latest spike and its worst on any shard.
func LatestSpikes(t *task.Task, cmd *call.Call) outcome.Reply {
	replies := t.Broadcast(cmd.Words()...)
	if !replies.AnySucceeded() {
		return replies.Best()
	}
	latest, worstMillis := map[string]spike{}, map[string]int64{}
	for _, reply := range replies {
		for _, row := range reply.Elements {
			event, seen := row.At(0).String(), spike{row.At(1).Int, row.At(2).Int}
			if known := latest[event]; seen.unixSeconds > known.unixSeconds || seen.unixSeconds == known.unixSeconds && seen.millis > known.millis {
				latest[event] = seen
			}
			worstMillis[event] = max(worstMillis[event], row.At(3).Int)
		}
	}
	reply := resp.AppendArrayHeader(nil, len(latest))
	for _, event := range slices.Sorted(maps.Keys(latest)) {
		reply = resp.AppendStrings(resp.AppendArrayHeader(reply, 4), event)
		reply = appendInts(reply, latest[event].unixSeconds, latest[event].millis, worstMillis[event])
	}
	return outcome.Of(reply)
}

// maxSpikes is how many Redis keeps of one event.
const maxSpikes = 160

// SpikeHistory is LATENCY HISTORY: the worst spike of each second.
func SpikeHistory(t *task.Task, cmd *call.Call) outcome.Reply {
	replies := t.Broadcast(cmd.Words()...)
	if !replies.AnySucceeded() {
		return replies.Best()
	}
	millisAt := map[int64]int64{}
	for _, reply := range replies {
		for _, row := range reply.Elements {
			millisAt[row.At(0).Int] = max(millisAt[row.At(0).Int], row.At(1).Int)
		}
	}
	seconds := slices.Sorted(maps.Keys(millisAt))
	seconds = seconds[max(len(seconds)-maxSpikes, 0):]
	reply := resp.AppendArrayHeader(nil, len(seconds))
	for _, second := range seconds {
		reply = appendInts(resp.AppendArrayHeader(reply, 2), second, millisAt[second])
	}
	return outcome.Of(reply)
}

// ResetSpikes is LATENCY RESET. It counts an event once, however many shards have had it.
func ResetSpikes(t *task.Task, cmd *call.Call) outcome.Reply {
	words, events := cmd.Words(), map[string]bool{}
	for _, reply := range t.Broadcast("LATENCY", "LATEST") {
		for _, row := range reply.Elements {
			if event := row.At(0).String(); len(words) == 2 || slices.Contains(words[2:], event) {
				events[event] = true
			}
		}
	}
	if reply := t.Broadcast(words...).MergeChanges(); reply.IsError() {
		return reply
	}
	return outcome.Int(len(events))
}

// DescribeSpikes is LATENCY DOCTOR and GRAPH: each shard's text under its name, or one text if all say the same.
func DescribeSpikes(t *task.Task, cmd *call.Call) outcome.Reply {
	shards := t.Pool().Shards
	replies := t.Broadcast(cmd.Words()...)
	if !replies.AnySucceeded() || !slices.ContainsFunc(replies, func(v outcome.Value) bool { return v.String() != replies[0].String() }) {
		return replies.Best()
	}
	var sections []string
	for i, reply := range replies {
		if reply.Succeeded() || reply.Failure.Unanswered() { // GRAPH fails on a shard without the event.
			sections = append(sections, "Shard "+shards[i].Name+":\n"+strings.TrimRight(reply.String(), "\n")+"\n")
		}
	}
	return outcome.Of(resp.AppendVerbatim(nil, t.State().Protocol, strings.Join(sections, "\n")))
}

// Histogram is LATENCY HISTOGRAM. It has the times that the proxy has measured, since the shards see other commands than its clients send.
func (s Server) Histogram(t *task.Task, cmd *call.Call) outcome.Reply {
	counted, _ := s.Collect(t)
	t.Pool().Baseline.Deduct(&counted)
	protocol, commands := t.State().Protocol, 0
	var entries []byte
	for _, name := range slices.Sorted(maps.Keys(counted.Commands)) {
		container, _, _ := strings.Cut(name, "|")
		isWanted := len(cmd.Args) == 2 || slices.ContainsFunc(cmd.Args[2:], func(arg []byte) bool {
			return command.IsName(arg, name) || command.IsName(arg, container)
		})
		if traffic := counted.Commands[name]; isWanted && traffic.Answered() > 0 {
			entries = appendHistogram(resp.AppendStrings(entries, name), protocol, &traffic)
			commands++
		}
	}
	return outcome.Of(append(resp.AppendMapHeader(nil, protocol, commands), entries...))
}

// appendHistogram gives running totals, and only for the buckets that add to them.
func appendHistogram(reply []byte, protocol resp.Protocol, traffic *stats.Traffic) []byte {
	var calls int64
	var buckets []int64
	for bucket, count := range traffic.Latency {
		if calls += int64(count); count > 0 {
			buckets = append(buckets, stats.LatencyBound(bucket).Microseconds(), calls)
		}
	}
	reply = resp.AppendInt(resp.AppendStrings(resp.AppendMapHeader(reply, protocol, 2), "calls"), calls)
	return appendInts(resp.AppendMapHeader(resp.AppendStrings(reply, "histogram_usec"), protocol, len(buckets)/2), buckets...)
}

func appendInts(reply []byte, numbers ...int64) []byte {
	for _, number := range numbers {
		reply = resp.AppendInt(reply, number)
	}
	return reply
}
