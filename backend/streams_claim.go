package backend

import (
	"math"
	"strings"

	"keyway/backend/internal/types/stream"
	"keyway/internal/command"
	"keyway/internal/redis/reply"
	"keyway/internal/resp"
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
func (c *client) claimEntry(claim *claim, id stream.ID) {
	entry, exists := claim.Value.Find(id)
	if !exists {
		if claim.group.Acknowledge(id) {
			claim.deleted = append(claim.deleted, id)
			c.propagateAs("XACK", claim.key, []byte(claim.group.Name), id.AppendTo(nil))
		}
		return
	}
	earlier := claim.group.Pending.Get(id)
	if earlier == nil && !claim.force || earlier != nil && !c.hasIdled(earlier, claim.minIdleMillis) {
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
	claim.consumer.ActiveMillis = c.server.keyspace.NowMillis
	c.propagateDelivery(&claim.groupDraft, delivery)
	claim.taken++
	if claim.justID {
		c.replyWithID(id)
	} else {
		c.replyWithStreamEntry(entry)
	}
}

func (c *client) parseClaimNumber(arg []byte, what string) (int64, error) {
	number, ok := resp.ParseInt(arg)
	if !ok {
		return 0, reply.Errorf("ERR Invalid %s argument for %s", what, strings.ToUpper(c.spec.Name))
	}
	return number, nil
}

// newClaim counts as a hit or a miss, even if the arguments prove to be wrong.
func (c *client) newClaim(key []byte) *claim {
	c.db.Inspect(key)
	return &claim{atMillis: c.server.keyspace.NowMillis, retries: -1}
}

func (c *client) editClaimedGroup(key, name []byte) (groupDraft, error) {
	draft, err := c.editGroup(key, name)
	if err == nil && draft.group == nil {
		err = errNoKeyOrGroup(key, name)
	}
	return draft, err
}

func (c *client) parseMinIdle(arg []byte) (millis int64, err error) {
	millis, err = c.parseClaimNumber(arg, "min-idle-time")
	return max(millis, 0), err
}

func xClaim(c *client, args [][]byte) (err error) {
	claim := c.newClaim(args[1])
	if claim.groupDraft, err = c.editClaimedGroup(args[1], args[2]); err != nil {
		return err
	}
	if claim.minIdleMillis, err = c.parseMinIdle(args[4]); err != nil {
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
	lastID, err := c.parseClaimOptions(claim, options{args[5+len(ids):]})
	if err != nil {
		return err
	}
	leastChanges := 0
	if claim.group.LastID.Before(lastID) {
		claim.group.LastID, leastChanges = lastID, 1
		c.propagatePosition(&claim.groupDraft)
	}
	claim.consumer = c.meetConsumer(&claim.groupDraft, args[3])
	mark := c.reply.Mark()
	for _, id := range ids {
		c.claimEntry(claim, id)
	}
	c.reply.ArrayAt(mark, claim.taken)
	claim.CommitChanges(bookkeeping(""), max(claim.taken+len(claim.deleted), leastChanges))
	return nil
}

func (c *client) parseClaimOptions(claim *claim, o options) (lastID stream.ID, err error) {
	nowMillis := c.server.keyspace.NowMillis
	for o.more() && err == nil {
		switch {
		case o.flag("force"):
			claim.force = true
		case o.flag("justid"):
			claim.justID = true
		case o.with("idle", 1):
			var idleMillis int64
			idleMillis, err = c.parseClaimNumber(o.next(), "IDLE option")
			claim.atMillis = nowMillis - idleMillis
		case o.with("time", 1):
			claim.atMillis, err = c.parseClaimNumber(o.next(), "TIME option")
		case o.with("retrycount", 1):
			claim.retries, err = c.parseClaimNumber(o.next(), "RETRYCOUNT option")
		case o.with("lastid", 1):
			lastID, err = parseID(o.next())
		default:
			err = reply.Errorf("ERR Unrecognized XCLAIM option '%s'", command.Echoed(o.next()))
		}
	}
	if claim.atMillis < 0 || claim.atMillis > nowMillis { // The client's clock may be off.
		claim.atMillis = nowMillis
	}
	return lastID, err
}

func xAutoClaim(c *client, args [][]byte) (err error) {
	const attemptsPerEntry = 10
	claim := c.newClaim(args[1])
	if claim.minIdleMillis, err = c.parseMinIdle(args[4]); err != nil {
		return err
	}
	first, err := parseFirstID(args[5])
	if err != nil {
		return err
	}
	count, err := parseAutoClaimOptions(claim, options{args[6:]})
	if err != nil {
		return err
	}
	if claim.groupDraft, err = c.editClaimedGroup(args[1], args[2]); err != nil {
		return err
	}
	claim.consumer = c.meetConsumer(&claim.groupDraft, args[3])

	c.reply.Array(3)
	mark, next := c.reply.Mark(), claim.group.Pending.Ceiling(first)
	for attempts := count * attemptsPerEntry; attempts > 0 && next != nil && claim.taken+len(claim.deleted) < count; attempts-- {
		id := next.ID
		next = claim.group.Pending.After(id)
		c.claimEntry(claim, id)
	}
	var cursor stream.ID
	if next != nil {
		cursor = next.ID
	}
	c.reply.ArrayAt(mark, claim.taken)
	c.reply.StringAt(mark, string(cursor.AppendTo(nil)))
	c.replyWithIDs(claim.deleted)
	claim.CommitChanges(bookkeeping(""), claim.taken+len(claim.deleted))
	return nil
}

func parseAutoClaimOptions(claim *claim, o options) (count int, err error) {
	const defaultCount, maxCount = 100, math.MaxInt / 16
	for count = defaultCount; o.more(); {
		switch {
		case o.with("count", 1):
			if count, err = parseBetween(o.next(), 1, maxCount); err != nil {
				return 0, errCountTooLow
			}
		case o.flag("justid"):
			claim.justID = true
		default:
			return 0, errSyntax
		}
	}
	return count, nil
}
