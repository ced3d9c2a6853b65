package streamcmd

import (
	"math"
	"strings"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/types/stream"
	"keyway/internal/redis/command"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

// claim moves pending entries to one consumer, for XCLAIM and XAUTOCLAIM.
type claim struct {
	groupDraft
	consumer      *stream.Consumer
	minIdleMillis int64
	// atMillis becomes each delivery's time, and retries its count unless negative.
	atMillis, retries int64
	force, justID     bool

	taken   int
	deleted []stream.ID
}

// claimEntry takes one entry if it may, and writes it to the reply. A delivery
// whose entry has been deleted is dropped instead.
func claimEntry(c *commands.Context, claim *claim, id stream.ID) {
	entry, exists := claim.Value.Find(id)
	if !exists {
		if acknowledge(c, claim.key, claim.group, id) {
			claim.deleted = append(claim.deleted, id)
		}
		return
	}
	earlier := claim.group.Pending.Get(id)
	if earlier == nil && !claim.force || earlier != nil && !hasIdled(c, earlier, claim.minIdleMillis) {
		return
	}
	delivery := claim.group.Assign(id, claim.consumer)
	delivery.AtMillis = claim.atMillis
	if earlier == nil {
		delivery.Count = 1
	}
	if claim.retries >= 0 {
		delivery.Count = claim.retries
	} else if !claim.justID {
		delivery.Count++
	}
	claim.consumer.ActiveMillis = c.Keyspace.NowMillis
	propagateDelivery(c, &claim.groupDraft, delivery)
	claim.taken++
	if claim.justID {
		replyWithID(c, id)
	} else {
		replyWithStreamEntry(c, entry)
	}
}

func parseClaimNumber(c *commands.Context, arg []byte, what string) (int64, error) {
	number, ok := resp.ParseInt(arg)
	if !ok {
		return 0, reply.Errorf("ERR Invalid %s argument for %s", what, strings.ToUpper(c.Spec.Name))
	}
	return number, nil
}

// newClaim counts as a hit or a miss, even if the arguments prove to be wrong.
func newClaim(c *commands.Context, key []byte) *claim {
	c.DB.Inspect(key)
	return &claim{atMillis: c.Keyspace.NowMillis, retries: -1}
}

func editClaimedGroup(c *commands.Context, key, name []byte) (groupDraft, error) {
	draft, err := editGroup(c, key, name)
	if err == nil && draft.group == nil {
		err = errNoKeyOrGroup(key, name)
	}
	return draft, err
}

func parseMinIdle(c *commands.Context, arg []byte) (millis int64, err error) {
	millis, err = parseClaimNumber(c, arg, "min-idle-time")
	return max(millis, 0), err
}

func xClaim(c *commands.Context, args [][]byte) (err error) {
	claim := newClaim(c, args[1])
	if claim.groupDraft, err = editClaimedGroup(c, args[1], args[2]); err != nil {
		return err
	}
	if claim.minIdleMillis, err = parseMinIdle(c, args[4]); err != nil {
		return err
	}
	var ids []stream.ID
	for _, arg := range args[5:] {
		id, err := parseID(arg)
		if err != nil {
			break
		}
		ids = append(ids, id)
	}
	lastID, err := parseClaimOptions(c, claim, parse.Options(args[5+len(ids):]))
	if err != nil {
		return err
	}
	leastChanges := 0
	if claim.group.LastID.Before(lastID) {
		claim.group.LastID, leastChanges = lastID, 1
		propagatePosition(c, &claim.groupDraft)
	}
	claim.consumer = useConsumer(c, &claim.groupDraft, args[3])
	mark := c.Reply.Mark()
	for _, id := range ids {
		claimEntry(c, claim, id)
	}
	c.Reply.ArrayAt(mark, claim.taken)
	claim.CommitChanges(metadataEvent(""), max(claim.taken+len(claim.deleted), leastChanges))
	return nil
}

func parseClaimOptions(c *commands.Context, claim *claim, o parse.Options) (lastID stream.ID, err error) {
	nowMillis := c.Keyspace.NowMillis
	for o.More() && err == nil {
		switch {
		case o.Flag("force"):
			claim.force = true
		case o.Flag("justid"):
			claim.justID = true
		case o.With("idle", 1):
			var idleMillis int64
			idleMillis, err = parseClaimNumber(c, o.Next(), "IDLE option")
			claim.atMillis = nowMillis - idleMillis
		case o.With("time", 1):
			claim.atMillis, err = parseClaimNumber(c, o.Next(), "TIME option")
		case o.With("retrycount", 1):
			claim.retries, err = parseClaimNumber(c, o.Next(), "RETRYCOUNT option")
		case o.With("lastid", 1):
			lastID, err = parseID(o.Next())
		default:
			err = reply.Errorf("ERR Unrecognized XCLAIM option '%s'", command.Echoed(o.Next()))
		}
	}
	if claim.atMillis < 0 || claim.atMillis > nowMillis { // The client's clock may be off.
		claim.atMillis = nowMillis
	}
	return lastID, err
}

func xAutoClaim(c *commands.Context, args [][]byte) (err error) {
	const attemptsPerEntry = 10
	claim := newClaim(c, args[1])
	if claim.minIdleMillis, err = parseMinIdle(c, args[4]); err != nil {
		return err
	}
	first, err := parseFirstID(args[5])
	if err != nil {
		return err
	}
	count, err := parseAutoClaimOptions(claim, parse.Options(args[6:]))
	if err != nil {
		return err
	}
	if claim.groupDraft, err = editClaimedGroup(c, args[1], args[2]); err != nil {
		return err
	}
	claim.consumer = useConsumer(c, &claim.groupDraft, args[3])

	c.Reply.Array(3)
	mark, next := c.Reply.Mark(), claim.group.Pending.Ceiling(first)
	for attempts := count * attemptsPerEntry; attempts > 0 && next != nil && claim.taken+len(claim.deleted) < count; attempts-- {
		id := next.ID
		next = claim.group.Pending.After(id)
		claimEntry(c, claim, id)
	}
	var cursor stream.ID
	if next != nil {
		cursor = next.ID
	}
	c.Reply.ArrayAt(mark, claim.taken)
	c.Reply.StringAt(mark, string(cursor.AppendTo(nil)))
	replyWithIDs(c, claim.deleted)
	claim.CommitChanges(metadataEvent(""), claim.taken+len(claim.deleted))
	return nil
}

func parseAutoClaimOptions(claim *claim, o parse.Options) (count int, err error) {
	const defaultCount, maxCount = 100, math.MaxInt / 16
	for count = defaultCount; o.More(); {
		switch {
		case o.With("count", 1):
			if count, err = parse.Between(o.Next(), 1, maxCount); err != nil {
				return 0, commands.ErrCountTooLow
			}
		case o.Flag("justid"):
			claim.justID = true
		default:
			return 0, command.ErrSyntax
		}
	}
	return count, nil
}
