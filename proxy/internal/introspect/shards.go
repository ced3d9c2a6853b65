package introspect

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"keyway/internal/redis/resp"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// shardInfo is a shard's reply to INFO.
type shardInfo struct {
	*pool.Shard
	text   string
	fields resp.Info
}

// shardInfos are those of the shards that have answered.
type shardInfos []shardInfo

func askShards(t *task.Task, request ...string) (infos shardInfos) {
	asked := t.Pool().Shards
	for i, reply := range t.Broadcast(request...) {
		if reply.Succeeded() {
			infos = append(infos, shardInfo{asked[i], reply.String(), t.Pool().Baseline.OfShard(reply.String())})
		}
	}
	return infos
}

// column returns a field's value on each shard that has it.
func (infos shardInfos) column(name string) (values []string) {
	for _, shard := range infos {
		if value, found := shard.fields[name]; found {
			values = append(values, value)
		}
	}
	return values
}

// total adds up a field of whole numbers.
func (infos shardInfos) total(name string) (total int64) {
	for _, shard := range infos {
		total += shard.fields.Number(name)
	}
	return total
}

// merge makes the pool's value of a field from those of one or more shards.
type merge func(values []string) string

// merged writes fields. One that no shard has is left out, since its value is not known.
func (r *poolReport) merged(by merge, names ...string) {
	for _, name := range names {
		if values := r.shards.column(name); len(values) > 0 {
			r.Text(name, by(values))
		}
	}
}

func valueOf(text string) float64 {
	value, _ := strconv.ParseFloat(text, 64)
	return value
}

func byValue(a, b string) int { return cmp.Compare(valueOf(a), valueOf(b)) }

func highest(values []string) string { return slices.MaxFunc(values, byValue) }

func lowest(values []string) string { return slices.MinFunc(values, byValue) }

func sum(values []string) string { return divided(values, 1) }

func mean(values []string) string { return divided(values, len(values)) }

// divided writes the sum over a divisor, with as many decimals as the shards use.
func divided(values []string, divisor int) string {
	var total float64
	for _, text := range values {
		total += valueOf(text)
	}
	_, decimals, _ := strings.Cut(values[0], ".")
	return strconv.FormatFloat(total/float64(divisor), 'f', len(decimals), 64)
}

// worst takes the usual value unless some shard says otherwise.
func worst(usual string) merge {
	return func(values []string) string {
		if odd := slices.IndexFunc(values, func(value string) bool { return value != usual }); odd >= 0 {
			return values[odd]
		}
		return usual
	}
}
