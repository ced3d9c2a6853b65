package transfer

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"keyway/internal/redis/rdb"
)

// copier writes one source's keys to the targets.
type copier struct {
	transfer *Transfer
	index    int
	// links has an entry for each target, which is nil until it is needed.
	links  []*link
	review func(database int, args [][]byte, wrong bool)
	// deadlines is nil if no stream follows the snapshot.
	deadlines map[int]deadlines
	// suffix is added to the names of a snapshot's keys.
	suffix string
	// afterCopy is set with deadlines, and told of each key that is written whole.
	afterCopy func(database int, v value)
	// streamDatabase is the one that the stream begins in, as its snapshot says.
	streamDatabase int
	chunk          chunk

	seenKeys, movedKeys atomic.Int64
}

func (c *copier) route(database int, key []byte) int {
	return c.transfer.plan.route(c.index, database, key)
}

func (c *copier) deadlinesOf(database int) deadlines {
	if c.deadlines[database] == nil {
		c.deadlines[database] = deadlines{}
	}
	return c.deadlines[database]
}

// link returns the link to a target, with a database selected.
func (c *copier) link(index, database int) (*link, error) {
	if c.links[index] == nil {
		target := c.transfer.targets[index]
		session, err := target.Connect(c.transfer.lingering)
		if err != nil {
			return nil, target.lost(err)
		}
		c.links[index] = &link{transfer: c.transfer, target: target, session: session, review: c.review}
	}
	return c.links[index], c.links[index].use(database)
}

func (c *copier) eachLink(do func(*link) error) error {
	for _, l := range c.links {
		if l == nil {
			continue
		}
		if err := do(l); err != nil {
			return err
		}
	}
	return nil
}

// settle returns once the targets have answered everything.
func (c *copier) settle() error {
	if err := c.eachLink((*link).flush); err != nil {
		return err
	}
	return c.eachLink((*link).await)
}

func (c *copier) closeLinks() {
	for _, l := range c.links {
		if l != nil {
			l.close()
		}
	}
}

// copySnapshot copies the moving keys of an RDB file, and returns its libraries.
func (c *copier) copySnapshot(snapshot io.Reader) (libraries []string, err error) {
	file, err := rdb.Open(snapshot)
	if err != nil {
		return nil, err
	}
	for {
		record, err := file.Next()
		switch {
		case errors.Is(err, io.EOF):
			return libraries, c.settle()
		case err != nil:
			return nil, err
		case record.Kind == rdb.KindLibrary:
			libraries = append(libraries, string(record.Text))
		case record.Kind == rdb.KindAux && string(record.Name) == "repl-stream-db":
			// A replica passes its primary's stream on as it is, without a SELECT for a newcomer.
			c.streamDatabase = max(parseNumber(record.Text), 0)
		case record.Kind == rdb.KindKey:
			c.seenKeys.Add(1)
			target := c.route(record.DB, record.Name)
			if target == Stays {
				continue
			}
			c.movedKeys.Add(1)
			if err := c.copyRecord(file, record, target); err != nil {
				return nil, err
			}
		}
	}
}

func (c *copier) copyRecord(file *rdb.File, record *rdb.Record, target int) error {
	l, err := c.link(target, record.DB)
	if err != nil {
		return err
	}
	v := value{key: append(slices.Clip(record.Name), c.suffix...), valueType: record.Type, reader: file.Reader}
	if record.Type.Family() == rdb.FamilyStream {
		v.copyEncoded = file.CopyValue
	}
	if record.DeadlineMillis != rdb.Unset {
		v.deadline = moment(max(record.DeadlineMillis, 1))
	}
	if c.transfer.plan.Merge && v.deadline.passedAt(moment(time.Now().UnixMilli())) {
		// A key that has expired would only delete the target's own.
		if c.deadlines != nil {
			c.deadlinesOf(record.DB).set(v.key, lifetime{key: v.deadline})
		}
		return nil
	}
	if limit := wholeBytes(record.Type); limit > 0 {
		v.whole, _ = file.Value(limit)
	}
	if file.Err() != nil {
		return file.Err()
	}
	if err := c.copyValue(l, v); err != nil {
		return err
	}
	return file.Err()
}

// copyPayload copies a key from the reply to DUMP.
func (c *copier) copyPayload(l *link, key []byte, deadline moment, payload []byte) error {
	reader, err := rdb.Unseal(payload)
	if err == nil {
		v := value{key: key, deadline: deadline, valueType: rdb.Type(reader.Byte()), reader: reader}
		v.copyEncoded = func(take func([]byte)) { take(reader.Unread()) }
		if len(reader.Unread()) <= wholeBytes(v.valueType) {
			v.whole = reader.Unread()
		}
		if err := c.copyValue(l, v); err != nil {
			return err
		}
		err = reader.Err()
	}
	if err != nil {
		return fmt.Errorf("the dump of %.80q: %w", key, err)
	}
	return nil
}
