package transfer

import (
	"fmt"

	"keyway/internal/redis/rdb"
	"keyway/internal/redis/resp"
)

// A collection above maxChunkBytes is rebuilt by commands within these bounds.
const (
	maxChunkBytes    = 64 << 10
	maxChunkElements = 1024
)

// value is a key about to be copied.
type value struct {
	key       []byte
	deadline  moment
	valueType rdb.Type
	// whole is the value as it is encoded. If it is nil, reader has the value next.
	whole  []byte
	reader *rdb.Reader
	// copyEncoded takes the value from reader as it is encoded, in pieces.
	copyEncoded func(take func(piece []byte))
}

// wholeBytes is the size up to which a value of a type travels by RESTORE.
func wholeBytes(valueType rdb.Type) int {
	const sealBytes = 16
	switch valueType.Family() {
	case rdb.FamilyString:
		return 0 // SET is cheaper.
	case rdb.FamilyList, rdb.FamilySet, rdb.FamilySortedSet, rdb.FamilyHash:
		if valueType.Family() == rdb.FamilyHash && !valueType.LoadsIn(rdb.VersionRedis72) {
			return 0 // Its fields' deadlines have to be seen.
		}
		return maxChunkBytes
	case rdb.FamilyStream:
		return maxWholeStreamBytes
	default:
		// No commands can rebuild a module's value.
		return resp.MaxArgumentBytes - sealBytes
	}
}

// copyValue replaces a key on a target. A fault of v.reader is the caller's to report.
func (c *copier) copyValue(l *link, v value) error {
	life := lifetime{key: v.deadline}
	switch {
	case v.whole != nil:
		if err := l.restore(v); err != nil {
			return err
		}
	case v.valueType == rdb.TypeString:
		text := v.reader.String()
		if v.reader.Err() != nil {
			return nil
		}
		if v.deadline == never {
			l.begin(sent{}, 3).text("SET").bytes(v.key, text)
		} else {
			l.begin(sent{}, 5).text("SET").bytes(v.key, text).text("PXAT").number(int64(v.deadline))
		}
	default:
		var err error
		if v.valueType.Family() == rdb.FamilyStream {
			err = c.copyStream(l, v)
		} else {
			err = c.copyInChunks(l, v, &life)
		}
		if err != nil {
			return err
		}
		if v.deadline != never { // It comes last, or a piece could follow the key's expiry.
			l.begin(sent{}, 3).text("PEXPIREAT").bytes(v.key).number(int64(v.deadline))
		}
	}
	if c.deadlines != nil {
		c.deadlinesOf(l.database).set(v.key, life)
		c.afterCopy(l.database, v)
	}
	return l.flushIfFull()
}

func (l *link) restore(v value) error {
	payload, err := rdb.Payload(v.valueType, v.whole, l.target.format)
	if err != nil {
		return fmt.Errorf("target %v cannot hold %.80q: %w", l.target.Server, v.key, err)
	}
	l.begin(sent{}, 6).text("RESTORE").bytes(v.key).number(int64(v.deadline)).bytes(payload).text("REPLACE").text("ABSTTL")
	return nil
}

func (c *copier) copyInChunks(l *link, v value, life *lifetime) error {
	l.begin(sent{}, 2).text("UNLINK").bytes(v.key)
	k := &c.chunk
	*k = chunk{link: l, key: v.key, reader: v.reader, encoded: k.encoded[:0]}
	switch v.valueType.Family() {
	case rdb.FamilyList:
		k.command = "RPUSH"
		v.reader.Elements(v.valueType, func(element []byte) { k.add(element) })
	case rdb.FamilySet:
		k.command = "SADD"
		v.reader.Elements(v.valueType, func(member []byte) { k.add(member) })
	case rdb.FamilySortedSet:
		k.command = "ZADD"
		var digits []byte
		v.reader.Scored(v.valueType, func(member []byte, score float64) {
			digits = resp.FormatDouble(digits[:0], score)
			k.add(digits, member)
		})
	case rdb.FamilyHash:
		k.command = "HSET"
		v.reader.Fields(v.valueType, func(field, text []byte, deadlineMillis int64) {
			if deadlineMillis != rdb.Unset {
				deadline := moment(max(deadlineMillis, 1))
				k.expiring = append(k.expiring, expiringField{string(field), deadline})
				life.setField(field, deadline, true)
			}
			k.add(field, text)
		})
	default:
		return fmt.Errorf("%.80q is a %v above %s, which no server accepts in one piece",
			v.key, v.valueType.Family(), resp.HumanBytes(resp.MaxArgumentBytes))
	}
	k.send()
	return k.err
}

type expiringField struct {
	name     string
	deadline moment
}

// chunk gathers elements for one command.
type chunk struct {
	link    *link
	command string
	key     []byte
	reader  *rdb.Reader

	encoded  []byte
	count    int
	expiring []expiringField
	err      error
}

func (k *chunk) add(args ...[]byte) {
	for _, arg := range args {
		k.encoded = resp.AppendBulk(k.encoded, arg)
	}
	if k.count += len(args); k.count >= maxChunkElements || len(k.encoded) >= maxChunkBytes {
		k.send()
	}
}

func (k *chunk) send() {
	if k.count == 0 || k.reader.Err() != nil {
		return
	}
	b := k.link.begin(sent{}, 2+k.count).text(k.command).bytes(k.key)
	b.requests = append(b.requests, k.encoded...)
	for _, field := range k.expiring {
		k.link.begin(sent{}, 6).text("HPEXPIREAT").bytes(k.key).number(int64(field.deadline)).
			text("FIELDS").number(1).text(field.name)
	}
	k.encoded, k.count, k.expiring = k.encoded[:0], 0, k.expiring[:0]
	if k.err = k.link.flushIfFull(); k.err != nil {
		k.reader.Refuse(k.err) // ends the walk
	}
}
