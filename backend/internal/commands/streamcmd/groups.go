package streamcmd

import (
	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/types/stream"
	"keyway/internal/redis/command"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

const errGroupNeedsKey = resp.ServerError("ERR The XGROUP subcommand requires the key to exist. " +
	"Note that for CREATE you may want to use the MKSTREAM option to create an empty stream automatically.")

func errNoGroup(key, group []byte) error {
	return reply.Errorf("NOGROUP No such consumer group '%s' for key name '%s'", command.Echoed(group), command.Echoed(key))
}

func errNoKeyOrGroup(key, group []byte) error {
	return reply.Errorf("NOGROUP No such key '%s' or consumer group '%s'", command.Echoed(key), command.Echoed(group))
}

// groupDraft is a stream that has been opened to change one of its groups.
type groupDraft struct {
	streamDraft
	key   []byte
	group *stream.Group // nil if the key or the group is missing
}

// openGroup is for a consumer's commands, which count as a hit or a miss.
func openGroup(c *commands.Context, key, name []byte) (groupDraft, error) {
	c.DB.Inspect(key)
	return editGroup(c, key, name)
}

func editGroup(c *commands.Context, key, name []byte) (groupDraft, error) {
	draft, err := keyspace.Open[stream.Stream](c.DB, key)
	if err != nil {
		return groupDraft{}, err
	}
	return groupDraft{draft, key, draft.Value.Group(name)}, nil
}

// useConsumer returns a consumer, which it creates if need be, and notes that it was seen.
// A consumer's commands are propagated as their effects, of which this is the first.
func useConsumer(c *commands.Context, d *groupDraft, name []byte) *stream.Consumer {
	c.Effects.Replace()
	consumer, nowMillis := d.group.Consumer(name), c.Keyspace.NowMillis
	if consumer == nil {
		consumer = d.group.AddConsumer(string(name), nowMillis)
		d.Commit(metadataEvent("xgroup-createconsumer"))
		c.PropagateAs("XGROUP", []byte("CREATECONSUMER"), d.key, []byte(d.group.Name), name)
	}
	consumer.SeenMillis = nowMillis
	return consumer
}

// editExistingGroup opens the group that an XGROUP subcommand names.
func editExistingGroup(c *commands.Context, args [][]byte) (groupDraft, error) {
	draft, err := editGroup(c, args[2], args[3])
	switch {
	case err != nil:
	case !draft.Exists():
		err = errGroupNeedsKey
	case draft.group == nil:
		err = errNoGroup(args[2], args[3])
	}
	return draft, err
}

// groupOptions follow the ID in XGROUP CREATE and SETID.
type groupOptions struct {
	makeStream bool
	read       int64
}

func parseGroupOptions(c *commands.Context, args [][]byte) (parsed groupOptions, err error) {
	parsed.read = stream.Unknown
	for o := parse.Options(args[5:]); o.More() && err == nil; {
		switch {
		case command.Is(args[1], "create") && o.Flag("mkstream"):
			parsed.makeStream = true
		case o.With("entriesread", 1):
			if parsed.read, err = parse.Int(o.Next()); parsed.read < stream.Unknown {
				err = resp.ServerError("ERR value for ENTRIESREAD must be positive or -1")
			}
		default:
			err = command.BadSubcommand(c.Spec, args)
		}
	}
	return parsed, err
}

func xGroupCreate(c *commands.Context, args [][]byte) error {
	const maxArgs = 8
	parsed, err := parseGroupOptions(c, args)
	if err != nil {
		return err
	}
	draft, err := editGroup(c, args[2], args[3])
	position := stream.Position{Read: parsed.read}
	switch {
	case err != nil:
	case !draft.Exists() && !parsed.makeStream:
		err = errGroupNeedsKey
	case len(args) > maxArgs:
		err = command.BadSubcommand(c.Spec, args)
	case isSymbol(args[4], "$"):
		position.LastID = draft.Value.LastID
	default:
		position.LastID, err = parseID(args[4])
	}
	if err != nil {
		return err
	}
	if draft.group != nil {
		return resp.ServerError("BUSYGROUP Consumer Group name already exists")
	}
	draft.Value.AddGroup(string(args[3]), position)
	if draft.Exists() {
		draft.Commit(metadataEvent("xgroup-create"))
	} else {
		draft.Commit(keyspace.Stream.Event("xgroup-create"))
	}
	c.Reply.OK()
	return nil
}

func xGroupSetID(c *commands.Context, args [][]byte) error {
	const maxArgs = 7
	parsed, err := parseGroupOptions(c, args)
	if err != nil {
		return err
	}
	draft, err := editExistingGroup(c, args)
	position := stream.Position{Read: parsed.read}
	switch {
	case err != nil:
	case len(args) > maxArgs:
		err = command.BadSubcommand(c.Spec, args)
	case isSymbol(args[4], "$"):
		position.LastID = draft.Value.LastID
	default:
		position.LastID, err = parseIDOrExtreme(args[4], 0)
	}
	if err != nil {
		return err
	}
	draft.group.Position = position
	draft.Commit(metadataEvent("xgroup-setid"))
	c.Reply.OK()
	return nil
}

func xGroupDestroy(c *commands.Context, args [][]byte) error {
	draft, err := editGroup(c, args[2], args[3])
	if err != nil {
		return err
	}
	if !draft.Exists() {
		return errGroupNeedsKey
	}
	if draft.group != nil {
		draft.Value.RemoveGroup(draft.group)
		draft.Commit(metadataEvent("xgroup-destroy"))
		// A change to metadata wakes nobody, but this group's readers wait in vain.
		c.Client.Wake(args[2])
	}
	c.Reply.Flag(draft.group != nil)
	return nil
}

func xGroupCreateConsumer(c *commands.Context, args [][]byte) error {
	draft, err := editExistingGroup(c, args)
	if err != nil {
		return err
	}
	isNew := draft.group.Consumer(args[4]) == nil
	if isNew {
		useConsumer(c, &draft, args[4])
	}
	c.Reply.Flag(isNew)
	return nil
}

func xGroupDelConsumer(c *commands.Context, args [][]byte) error {
	draft, err := editExistingGroup(c, args)
	if err != nil {
		return err
	}
	consumer := draft.group.Consumer(args[4])
	if consumer == nil {
		c.Reply.Int(0)
		return nil
	}
	c.Reply.Int(consumer.Pending.Len())
	draft.group.RemoveConsumer(consumer)
	draft.Commit(metadataEvent("xgroup-delconsumer"))
	return nil
}

func propagateDelivery(c *commands.Context, d *groupDraft, delivery *stream.Delivery) {
	if c.Propagates() {
		c.PropagateAs("XCLAIM", d.key, []byte(d.group.Name), []byte(delivery.Owner().Name), []byte("0"), delivery.ID.AppendTo(nil),
			[]byte("TIME"), commands.Decimal(delivery.AtMillis), []byte("RETRYCOUNT"), commands.Decimal(delivery.Count), []byte("FORCE"), []byte("JUSTID"))
	}
}

func propagatePosition(c *commands.Context, d *groupDraft) {
	if c.Propagates() {
		c.PropagateAs("XGROUP", []byte("SETID"), d.key, []byte(d.group.Name), d.group.LastID.AppendTo(nil), []byte("ENTRIESREAD"), commands.Decimal(d.group.Read))
	}
}
