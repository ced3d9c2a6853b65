package backend

import (
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/types/stream"
	"keyway/internal/command"
)

func (c *client) readExistingStream(key []byte) (*stream.Stream, error) {
	s, err := keyspace.Lookup[stream.Stream](c.db, key)
	if s == nil && err == nil {
		err = errNoSuchKey
	}
	return s, err
}

func (c *client) idField(name string, id stream.ID) {
	c.reply.String(name)
	c.replyWithID(id)
}

func (c *client) optionalIntField(name string, value int64, known bool) {
	c.reply.String(name)
	if known {
		c.reply.Int64(value)
	} else {
		c.reply.Null()
	}
}

func xInfoConsumers(c *client, args [][]byte) error {
	s, err := c.readExistingStream(args[2])
	if err != nil {
		return err
	}
	group := s.Group(args[3])
	if group == nil {
		return errNoGroup(args[2], args[3])
	}
	nowMillis := c.server.keyspace.NowMillis
	c.reply.Array(group.ConsumerCount())
	for consumer := range group.Consumers() {
		inactiveMillis := nowMillis - consumer.ActiveMillis
		if consumer.ActiveMillis == stream.Never {
			inactiveMillis = stream.Never
		}
		c.reply.Map(4)
		c.reply.StringField("name", consumer.Name)
		c.reply.IntField("pending", int64(consumer.Pending.Len()))
		c.reply.IntField("idle", max(nowMillis-consumer.SeenMillis, 0))
		c.reply.IntField("inactive", inactiveMillis)
	}
	return nil
}

func xInfoGroups(c *client, args [][]byte) error {
	s, err := c.readExistingStream(args[2])
	if err != nil {
		return err
	}
	c.reply.Array(s.GroupCount())
	for group := range s.Groups() {
		c.reply.Map(6)
		c.reply.StringField("name", group.Name)
		c.reply.IntField("consumers", int64(group.ConsumerCount()))
		c.reply.IntField("pending", int64(group.Pending.Len()))
		c.groupPositionFields(group)
	}
	return nil
}

func (c *client) groupPositionFields(group *stream.Group) {
	c.idField("last-delivered-id", group.LastID)
	c.optionalIntField("entries-read", group.Read, group.Read != stream.Unknown)
	lag, known := group.Lag()
	c.optionalIntField("lag", lag, known)
}

func xInfoStream(c *client, args [][]byte) error {
	const defaultCount = 10
	s, err := c.readExistingStream(args[2])
	if err != nil {
		return err
	}
	o := options{args[3:]}
	if !o.more() {
		c.describeStream(s)
		return nil
	}
	count := defaultCount
	switch isFull := o.flag("full"); {
	case isFull && !o.more():
	case isFull && len(o.rest) == 2 && o.flag("count"):
		if count, err = parseIndex(o.next()); err != nil {
			return err
		}
	default:
		return command.BadSubcommand(c.spec, args)
	}
	if count < 0 {
		count = defaultCount
	}
	c.describeStreamInFull(s, limitOf(count))
	return nil
}

// sharedStreamFields is the number of pairs that streamFields writes.
const sharedStreamFields = 7

func (c *client) streamFields(s *stream.Stream) {
	c.reply.IntField("length", int64(s.Len()))
	// Here the tree that indexes the stream has one node for each key.
	c.reply.IntField("radix-tree-keys", int64(s.NodeCount()))
	c.reply.IntField("radix-tree-nodes", int64(s.NodeCount()))
	c.idField("last-generated-id", s.LastID)
	c.idField("max-deleted-entry-id", s.MaxDeletedID)
	c.reply.IntField("entries-added", s.Added)
	c.idField("recorded-first-entry-id", s.FirstID())
}

func (c *client) describeStream(s *stream.Stream) {
	entryField := func(name string, find func() (stream.Entry, bool)) {
		c.reply.String(name)
		if entry, found := find(); found {
			c.replyWithStreamEntry(entry)
		} else {
			c.reply.Null()
		}
	}
	c.reply.Map(sharedStreamFields + 3)
	c.streamFields(s)
	c.reply.IntField("groups", int64(s.GroupCount()))
	entryField("first-entry", s.First)
	entryField("last-entry", s.Last)
}

// describeStreamInFull lists at most limit entries, and as many of each pending list.
func (c *client) describeStreamInFull(s *stream.Stream, limit int) {
	c.reply.Map(sharedStreamFields + 2)
	c.streamFields(s)
	c.reply.String("entries")
	replyWithEach(c, atMost(limit, s.Ascend(stream.ID{}, stream.MaxID())), c.replyWithStreamEntry)
	c.reply.String("groups")
	c.reply.Array(s.GroupCount())
	for group := range s.Groups() {
		c.reply.Map(7)
		c.reply.StringField("name", group.Name)
		c.groupPositionFields(group)
		c.pendingFields(&group.Pending, limit, func(delivery *stream.Delivery) {
			c.reply.Array(4)
			c.replyWithID(delivery.ID)
			c.reply.String(delivery.Owner().Name)
		})
		c.reply.String("consumers")
		c.reply.Array(group.ConsumerCount())
		for consumer := range group.Consumers() {
			c.describeConsumerInFull(consumer, limit)
		}
	}
}

func (c *client) describeConsumerInFull(consumer *stream.Consumer, limit int) {
	c.reply.Map(5)
	c.reply.StringField("name", consumer.Name)
	c.reply.IntField("seen-time", consumer.SeenMillis)
	c.reply.IntField("active-time", consumer.ActiveMillis)
	c.pendingFields(&consumer.Pending, limit, func(delivery *stream.Delivery) {
		c.reply.Array(3)
		c.replyWithID(delivery.ID)
	})
}

// pendingFields writes two pairs. begin writes each row up to its time and count.
func (c *client) pendingFields(list *stream.PendingList, limit int, begin func(*stream.Delivery)) {
	c.reply.IntField("pel-count", int64(list.Len()))
	c.reply.String("pending")
	replyWithEach(c, atMost(limit, list.From(stream.ID{})), func(delivery *stream.Delivery) {
		begin(delivery)
		c.reply.Int64(delivery.AtMillis)
		c.reply.Int64(delivery.Count)
	})
}
