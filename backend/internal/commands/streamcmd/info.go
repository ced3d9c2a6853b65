package streamcmd

import (
	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/types/stream"
	"keyway/internal/redis/command"
)

func readExistingStream(c *commands.Context, key []byte) (*stream.Stream, error) {
	s, err := keyspace.Lookup[stream.Stream](c.DB, key)
	if s == nil && err == nil {
		err = commands.ErrNoSuchKey
	}
	return s, err
}

func idField(c *commands.Context, name string, id stream.ID) {
	c.Reply.String(name)
	replyWithID(c, id)
}

func optionalIntField(c *commands.Context, name string, value int64, known bool) {
	c.Reply.String(name)
	if known {
		c.Reply.Int64(value)
	} else {
		c.Reply.Null()
	}
}

func xInfoConsumers(c *commands.Context, args [][]byte) error {
	s, err := readExistingStream(c, args[2])
	if err != nil {
		return err
	}
	group := s.Group(args[3])
	if group == nil {
		return errNoGroup(args[2], args[3])
	}
	nowMillis := c.Keyspace.NowMillis
	c.Reply.Array(group.ConsumerCount())
	for consumer := range group.Consumers() {
		inactiveMillis := nowMillis - consumer.ActiveMillis
		if consumer.ActiveMillis == stream.Never {
			inactiveMillis = stream.Never
		}
		c.Reply.Map(4)
		c.Reply.StringField("name", consumer.Name)
		c.Reply.IntField("pending", int64(consumer.Pending.Len()))
		c.Reply.IntField("idle", max(nowMillis-consumer.SeenMillis, 0))
		c.Reply.IntField("inactive", inactiveMillis)
	}
	return nil
}

func xInfoGroups(c *commands.Context, args [][]byte) error {
	s, err := readExistingStream(c, args[2])
	if err != nil {
		return err
	}
	c.Reply.Array(s.GroupCount())
	for group := range s.Groups() {
		c.Reply.Map(6)
		c.Reply.StringField("name", group.Name)
		c.Reply.IntField("consumers", int64(group.ConsumerCount()))
		c.Reply.IntField("pending", int64(group.Pending.Len()))
		groupPositionFields(c, group)
	}
	return nil
}

func groupPositionFields(c *commands.Context, group *stream.Group) {
	idField(c, "last-delivered-id", group.LastID)
	optionalIntField(c, "entries-read", group.Read, group.Read != stream.Unknown)
	lag, known := group.Lag()
	optionalIntField(c, "lag", lag, known)
}

func xInfoStream(c *commands.Context, args [][]byte) error {
	const defaultCount = 10
	s, err := readExistingStream(c, args[2])
	if err != nil {
		return err
	}
	o := parse.Options(args[3:])
	if !o.More() {
		describeStream(c, s)
		return nil
	}
	count := defaultCount
	switch isFull := o.Flag("full"); {
	case isFull && !o.More():
	case isFull && len(o) == 2 && o.Flag("count"):
		if count, err = parse.Index(o.Next()); err != nil {
			return err
		}
	default:
		return command.BadSubcommand(c.Spec, args)
	}
	if count < 0 {
		count = defaultCount
	}
	describeStreamInFull(c, s, commands.LimitOf(count))
	return nil
}

// sharedStreamFields is the number of pairs that streamFields writes.
const sharedStreamFields = 7

func streamFields(c *commands.Context, s *stream.Stream) {
	c.Reply.IntField("length", int64(s.Len()))
	// Here the tree that indexes the stream has one node for each key.
	c.Reply.IntField("radix-tree-keys", int64(s.NodeCount()))
	c.Reply.IntField("radix-tree-nodes", int64(s.NodeCount()))
	idField(c, "last-generated-id", s.LastID)
	idField(c, "max-deleted-entry-id", s.MaxDeletedID)
	c.Reply.IntField("entries-added", s.Added)
	idField(c, "recorded-first-entry-id", s.FirstID())
}

func describeStream(c *commands.Context, s *stream.Stream) {
	entryField := func(name string, find func() (stream.Entry, bool)) {
		c.Reply.String(name)
		if entry, found := find(); found {
			replyWithStreamEntry(c, entry)
		} else {
			c.Reply.Null()
		}
	}
	c.Reply.Map(sharedStreamFields + 3)
	streamFields(c, s)
	c.Reply.IntField("groups", int64(s.GroupCount()))
	entryField("first-entry", s.First)
	entryField("last-entry", s.Last)
}

// describeStreamInFull lists at most limit entries, and as many of each pending list.
func describeStreamInFull(c *commands.Context, s *stream.Stream, limit int) {
	c.Reply.Map(sharedStreamFields + 2)
	streamFields(c, s)
	c.Reply.String("entries")
	replyWithEntries(c, atMost(limit, s.Ascend(stream.ID{}, stream.MaxID())))
	c.Reply.String("groups")
	c.Reply.Array(s.GroupCount())
	for group := range s.Groups() {
		c.Reply.Map(7)
		c.Reply.StringField("name", group.Name)
		groupPositionFields(c, group)
		pendingFields(c, &group.Pending, limit, func(delivery *stream.Delivery) {
			c.Reply.Array(4)
			replyWithID(c, delivery.ID)
			c.Reply.String(delivery.Owner().Name)
		})
		c.Reply.String("consumers")
		c.Reply.Array(group.ConsumerCount())
		for consumer := range group.Consumers() {
			describeConsumerInFull(c, consumer, limit)
		}
	}
}

func describeConsumerInFull(c *commands.Context, consumer *stream.Consumer, limit int) {
	c.Reply.Map(5)
	c.Reply.StringField("name", consumer.Name)
	c.Reply.IntField("seen-time", consumer.SeenMillis)
	c.Reply.IntField("active-time", consumer.ActiveMillis)
	pendingFields(c, &consumer.Pending, limit, func(delivery *stream.Delivery) {
		c.Reply.Array(3)
		replyWithID(c, delivery.ID)
	})
}

// pendingFields writes two pairs. begin writes each row up to its time and count.
func pendingFields(c *commands.Context, list *stream.PendingList, limit int, begin func(*stream.Delivery)) {
	c.Reply.IntField("pel-count", int64(list.Len()))
	c.Reply.String("pending")
	replyWithEach(c, atMost(limit, list.From(stream.ID{})), func(delivery *stream.Delivery) {
		begin(delivery)
		c.Reply.Int64(delivery.AtMillis)
		c.Reply.Int64(delivery.Count)
	})
}
