package transfer

import (
	"bufio"
	"fmt"
	"slices"
	"strconv"

	"keyway/internal/redis/listpack"
	"keyway/internal/redis/rdb"
)

// A stream above maxWholeStreamBytes is rebuilt in four steps:
//
//  1. RESTORE of its outline, which has all that no command can set, such as when
//     each consumer was last seen.
//  2. XCLAIM of the pending entries that are too many for the outline.
//  3. XADD of the entries.
//  4. XSETID, for the last ID and the counts.
//
// Each RESTORE takes a server a few milliseconds.
const (
	maxWholeStreamBytes  = 1 << 20
	maxOutlineDeliveries = 4096
)

// copyStream goes through a file, since a stream's groups are encoded after its entries.
func (c *copier) copyStream(l *link, v value) error {
	file, err := c.transfer.disk.createFile()
	if err != nil {
		return err
	}
	defer file.Close()
	buffered := bufio.NewWriterSize(file, receiveBytes)
	v.copyEncoded(func(piece []byte) { _, _ = buffered.Write(piece) }) // Flush has the error.
	if err := buffered.Flush(); err != nil || v.reader.Err() != nil {
		return err
	}
	stream, err := rdb.SplitStream(file, v.valueType, maxOutlineDeliveries)
	if err == nil {
		err = l.rebuildStream(v.key, stream)
	}
	if err != nil {
		return fmt.Errorf("the stream %.80q: %w", v.key, err)
	}
	return nil
}

func (l *link) rebuildStream(key []byte, stream *rdb.StreamParts) error {
	l.begin(sent{}, 2).text("UNLINK").bytes(key) // RESTORE would free an old one in the foreground.
	if err := l.restore(value{key: key, valueType: stream.OutlineType, whole: stream.Outline}); err != nil {
		return err
	}
	var deliveries []rdb.Delivery
	err := stream.Deliveries(func(d rdb.Delivery) (err error) {
		if deliveries = append(deliveries, d); len(deliveries) == maxChunkElements {
			err, deliveries = l.addDeliveries(key, deliveries), deliveries[:0]
		}
		return err
	})
	if err == nil {
		err = l.addDeliveries(key, deliveries)
	}
	if err != nil {
		return err
	}
	scratch := make([]byte, 0, listpack.MaxIntDigits)
	err = stream.Entries(func(id rdb.StreamID, pairs []listpack.Entry) error {
		b := l.begin(sent{}, 3+len(pairs)).text("XADD").bytes(key).text(id.String())
		for _, element := range pairs {
			b.bytes(element.Bytes(scratch))
		}
		return l.flushIfFull()
	})
	if err != nil {
		return err
	}
	l.command(sent{}, "XSETID", string(key), stream.LastID.String(),
		"ENTRIESADDED", strconv.FormatUint(stream.EntriesAdded, 10), "MAXDELETEDID", stream.MaxDeletedID.String())
	return nil
}

// addDeliveries makes entries pending in a stream that has none yet. XCLAIM takes only
// entries that exist, and a pending one may have been deleted. So it is given
// placeholders, and trimming those leaves them pending and the stream as it was.
func (l *link) addDeliveries(name []byte, deliveries []rdb.Delivery) error {
	if len(deliveries) == 0 {
		return nil
	}
	key := string(name)
	slices.SortFunc(deliveries, func(a, b rdb.Delivery) int { return a.ID.Compare(b.ID) })
	for i, d := range deliveries {
		id, count := d.ID.String(), strconv.FormatUint(d.Count, 10)
		if i == 0 || d.ID != deliveries[i-1].ID { // Several groups may wait for one entry.
			l.command(sent{}, "XADD", key, id, "", "")
		}
		if d.Released {
			l.command(sent{}, "XNACK", key, string(d.Group), "FAIL", "IDS", "1", id, "RETRYCOUNT", count, "FORCE")
		} else {
			l.command(sent{}, "XCLAIM", key, string(d.Group), string(d.Consumer), "0", id,
				"TIME", strconv.FormatUint(d.AtMillis, 10), "RETRYCOUNT", count, "FORCE", "JUSTID")
		}
	}
	l.command(sent{}, "XTRIM", key, "MAXLEN", "0")
	l.command(sent{}, "XSETID", key, "0-0")
	return l.flushIfFull()
}
