package misplaced

import (
	"crypto/sha256"
	"slices"
	"strconv"

	"keyway/internal/redis/rdb"
	"keyway/internal/redis/resp"
)

// maxComparedBytes bounds what a shard is asked to serialize at once. Keys that are
// larger are taken to differ.
const maxComparedBytes = 16 << 20

// split sorts keys that two shards have into those with the same value and expiry on
// both, and the others. The former are what a run leaves that is cut short.
func (s *shards) split(keys []key, shard, owner string) (same, different []key, err error) {
	here, err := s.digests(shard, keys)
	if err != nil {
		return nil, nil, err
	}
	there, err := s.digests(owner, keys)
	if err != nil {
		return nil, nil, err
	}
	for i, k := range keys {
		if here[i] == there[i] && here[i] != (digest{}) {
			same = append(same, k)
		} else {
			different = append(different, k)
		}
	}
	return same, different, nil
}

// digest stands for a key's value and expiry. It is zero for one that is gone, or too large.
type digest [sha256.Size]byte

func (s *shards) digests(shard string, keys []key) ([]digest, error) {
	sizes, err := s.all(shard, keys, "", "MEMORY", "USAGE")
	if err != nil {
		return nil, err
	}
	deadlines, err := s.all(shard, keys, "", "PEXPIRETIME")
	if err != nil {
		return nil, err
	}
	digests := make([]digest, len(keys))
	for start := 0; start < len(keys); {
		end := start
		for total := int64(0); end < len(keys) && total+sizes[end].Int <= maxComparedBytes; end++ {
			total += sizes[end].Int
		}
		dumps, err := s.all(shard, keys[start:end], "", "DUMP")
		if err != nil {
			return nil, err
		}
		for i, dump := range dumps {
			digests[start+i] = digestOf(dump.Text, deadlines[start+i].Int)
		}
		start = max(end, start+1)
	}
	return digests, nil
}

// digestOf does not depend on a value's encoding, or on the order of a hash table.
func digestOf(dump []byte, deadline int64) digest {
	reader, err := rdb.Unseal(dump)
	if err != nil {
		return digest{}
	}
	var elements []string
	add := func(parts ...[]byte) {
		var element []byte
		for _, part := range parts {
			element = resp.AppendBulk(element, part)
		}
		elements = append(elements, string(element))
	}
	valueType := rdb.Type(reader.Byte())
	family := valueType.Family()
	switch family {
	case rdb.FamilyString:
		add(reader.String())
	case rdb.FamilyList, rdb.FamilySet:
		reader.Elements(valueType, func(element []byte) { add(element) })
	case rdb.FamilySortedSet:
		reader.Scored(valueType, func(member []byte, score float64) { add(member, resp.FormatDouble(nil, score)) })
	case rdb.FamilyHash:
		reader.Fields(valueType, func(field, text []byte, deadline int64) { add(field, text, strconv.AppendInt(nil, deadline, 10)) })
	default:
		add(reader.Unread())
	}
	if reader.Err() != nil {
		return digest{}
	}
	if family != rdb.FamilyList {
		slices.Sort(elements)
	}
	return sha256.Sum256(resp.AppendCommand(nil, append(elements, family.String(), strconv.FormatInt(deadline, 10))...))
}
