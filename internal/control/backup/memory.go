package backup

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"keyway/internal/redis/rdb"
	"keyway/internal/redis/resp"
)

const (
	// defaultPackedElements is the highest of the servers' default limits for a packed collection.
	defaultPackedElements = 512
	// smallNumberBytes is the size in a file of the numbers for which a server shares one object.
	smallNumberBytes = 3
)

// overheads are the bytes that a kind of server spends beside those of names and values.
// They are measured, and rounded down: a restore that would fit must not be refused, and
// one that turns out not to fit is rolled back.
type overheads struct {
	key, deadline int64
	// text and collection come once for each value.
	text, collection int64
	// The rest are for each element of a collection that is too large to be packed.
	member, field, scored int64
}

func overheadsOf(info resp.Info) overheads {
	switch {
	case info["server_name"] == "keyway":
		return overheads{key: 28, deadline: 14, collection: 2, member: 26, field: 26, scored: 76}
	case info["server_name"] == "valkey":
		return overheads{key: 28, deadline: 18, member: 14, field: 14, scored: 42}
	case strings.HasPrefix(info["redis_version"], "7."):
		return overheads{key: 36, deadline: 34, text: 20, collection: 12, member: 22, field: 46, scored: 70}
	}
	return overheads{key: 32, deadline: 20, text: 6, collection: 4, member: 22, field: 22, scored: 50}
}

// memory is a shard's.
type memory struct {
	overheads
	// packedElements is the most that a collection of each family has while it is packed.
	packedElements map[rdb.Family]int64
	// maxBytes is maxmemory, and machineBytes all that there is. Either may be 0.
	maxBytes, machineBytes int64
	// poolBytes is the part of usedBytes that deleting the pool's keys would free.
	usedBytes, poolBytes int64
}

func (p *Pool) memoryOf(s resp.Session, info resp.Info) memory {
	m := memory{
		overheads: overheadsOf(info), packedElements: map[rdb.Family]int64{}, usedBytes: info.Number("used_memory"),
		maxBytes: info.Number("maxmemory"), machineBytes: info.Number("total_system_memory"),
	}
	for family, name := range map[rdb.Family]string{rdb.FamilySet: "set", rdb.FamilyHash: "hash", rdb.FamilySortedSet: "zset"} {
		limit, _ := strconv.ParseInt(s.Setting(name+"-max-listpack-entries"), 10, 64)
		m.packedElements[family] = cmp.Or(limit, defaultPackedElements)
	}
	// The sizes of other pools' keys are not known, so only a server's sole pool is sure to free all.
	m.poolBytes = m.usedBytes - info.Number("used_memory_startup")
	var keys, poolKeys int64
	for index, database := range resp.InfoDatabases(info) {
		if keys += database.Keys; p.uses(index) {
			poolKeys += database.Keys
		}
	}
	if poolKeys < keys {
		m.poolBytes = int64(float64(m.poolBytes) * float64(poolKeys) / float64(keys))
	}
	return m
}

// needs estimates the memory that a key will take.
func (m memory) needs(key rdb.Key, size rdb.Size) int64 {
	total, family := m.key+int64(len(key.Name))+size.PlainBytes, key.Type.Family()
	if key.DeadlineMillis != rdb.Unset {
		total += m.deadline
	}
	if family != rdb.FamilyString {
		total += m.collection
	} else if size.PlainBytes > smallNumberBytes {
		total += m.text
	}
	switch {
	case size.Elements <= m.packedElements[family]:
	case family == rdb.FamilySet:
		total += size.Elements * m.member
	case family == rdb.FamilyHash:
		total += size.Elements * m.field
	case family == rdb.FamilySortedSet:
		total += size.Elements * m.scored
	}
	return total
}

func (m memory) check(incomingBytes int64, existing Existing) error {
	limit, limitName := m.maxBytes, "maxmemory"
	if limit == 0 {
		limit, limitName = m.machineBytes, "machine"
	}
	free := limit - m.usedBytes
	if existing == Replace {
		free += m.poolBytes
	}
	if limit == 0 || incomingBytes <= max(free, 0) {
		return nil
	}
	return fmt.Errorf("lacks the memory: its keys would take about %s, and its %s leaves %s; give it more, or add shards",
		resp.HumanBytes(incomingBytes), limitName, resp.HumanBytes(max(free, 0)))
}
