package link

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"keyway/conf"
	"keyway/internal/eventloop"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
)

// The reply to a write is held until every replica that is in sync has the write.
//
// WAIT cannot tell that: it counts any replica, and blocks its link meanwhile. So a round's writes
// are followed by a checkpoint, a numbered message on a channel of the loop's own, and the loop
// subscribes to that channel on each of those replicas. Messages travel in the replication stream,
// so a replica that delivers one has applied all that came before it.
//
//	loop    -- SET, SET, SPUBLISH 7 -->  primary
//	primary -- SET, SET, SPUBLISH 7 -->  replica
//	replica -- smessage 7 ------------>  loop, which answers both
//
// Nothing blocks, so writes share the link with reads, whose replies are not held.

const (
	// lateCheckInterval passes between looks at the writes that wait.
	lateCheckInterval = 20 * time.Millisecond
	// A primary counts as busy once it has been silent for the timeout over busyDivisor.
	busyDivisor = 8
	// A checkpoint is the id of its link and then its number.
	checkpointBytes = 16
)

var (
	errNotReplicated = errors.New("a replica has not confirmed the write, and could not be taken out of the in-sync set")
	spublish         = command.Named("spublish")
)

// inSync is what a group needs once its shard has had a replica in sync.
type inSync struct {
	group   *Group
	members []*member
	channel string
	// encoded is the command that publishes a checkpoint, and payload its last argument.
	encoded, payload []byte
	// links are those with a held write or an unanswered checkpoint, by id.
	links  map[uint64]*Link
	lastID uint64
	// due are the links that get a checkpoint at the end of the round.
	due   []*Link
	timer *eventloop.Timer
}

// member is a replica that is in sync, with the subscription on it.
type member struct {
	Replica
	set  *inSync
	link *Link
	// unreachable means that the last attempt to subscribe has failed.
	subscribed, unreachable bool
	retry                   *eventloop.Timer
}

// unreplicated is a link's writes that the primary has answered, and some member may lack.
type unreplicated struct {
	// writes and their replies are in the order of the link. Those before first have been
	// handed on, and those from uncovered on have no answered checkpoint behind them.
	writes           []heldWrite
	replies          []byte
	first, uncovered int

	id, lastCheckpoint uint64
	unanswered         int // checkpoints
	due                bool
	// heard is the latest checkpoint that each member has delivered.
	heard map[*member]uint64
	// busyAt is when the primary was last found busy while a write was late.
	busyAt time.Duration
}

type heldWrite struct {
	*Unit
	start, end int // of the reply
	// checkpoint is the first behind the write, and was answered at coveredAt.
	checkpoint uint64
	coveredAt  time.Duration
}

// SetInSync names the replicas that must have a write. It also holds for the writes under
// way: those that only wait for a replica which has left are answered.
func (g *Group) SetInSync(addresses []conf.Address) {
	if g.inSync == nil && len(addresses) == 0 {
		return
	}
	if g.inSync == nil {
		g.inSync = newInSync(g)
	}
	set, previous := g.inSync, g.inSync.members
	set.members, g.awaitsReplicas = nil, len(addresses) > 0
	for _, address := range addresses {
		if kept := slices.IndexFunc(previous, func(m *member) bool { return m.Address == address }); kept >= 0 {
			set.members = append(set.members, previous[kept])
		} else {
			set.members = append(set.members, set.newMember(address))
		}
	}
	for _, m := range previous {
		if !slices.Contains(set.members, m) {
			m.retry.Stop()
			m.link.Discard()
		}
	}
	for _, l := range set.links {
		l.releaseReplicated()
	}
}

func newInSync(g *Group) *inSync {
	set := &inSync{group: g, channel: fence.NewCheckpointChannel(), links: map[uint64]*Link{}}
	set.encoded = resp.AppendCommand(nil, "SPUBLISH", set.channel, string(make([]byte, checkpointBytes)))
	set.payload = payloadOf(set.encoded)
	set.timer = g.Loop.NewTimer(set.checkLate)
	g.Loop.OnRoundEnd(set.sendCheckpoints)
	return set
}

// payloadOf finds the checkpoint at the end of a command or a message.
func payloadOf(raw []byte) []byte {
	raw = bytes.TrimSuffix(raw, []byte("\r\n"))
	return raw[len(raw)-checkpointBytes:]
}

// mustReplicate reports whether a unit's reply waits for the replicas that are in sync.
func (l *Link) mustReplicate(u *Unit) bool {
	return l.group.awaitsReplicas && u.writes && u.Spec.Route != command.RoutePubSub &&
		(u.Spec.Route != command.RouteTransaction || u.Spec == call.Exec)
}

func (l *Link) scheduleCheckpoint() {
	if set := l.group.inSync; !l.unreplicated.due {
		l.unreplicated.due, set.due = true, append(set.due, l)
	}
}

func (set *inSync) sendCheckpoints() {
	for _, l := range set.due {
		held := &l.unreplicated
		if held.due = false; l.conn == nil || l.hungUp { // A write that is answered later asks again.
			continue
		}
		set.track(l)
		held.lastCheckpoint++
		held.unanswered++
		binary.BigEndian.PutUint64(set.payload, held.id)
		binary.BigEndian.PutUint64(set.payload[checkpointBytes/2:], held.lastCheckpoint)
		l.SendEncoded(nil, (*checkpointReceiver)(l), int(held.lastCheckpoint), spublish, set.encoded)
	}
	clear(set.due)
	set.due = set.due[:0]
}

func (set *inSync) track(l *Link) {
	held := &l.unreplicated
	if held.id == 0 {
		set.lastID++
		held.id, held.heard = set.lastID, map[*member]uint64{}
	}
	set.links[held.id] = l
	if !set.timer.Armed() {
		set.timer.Reset(lateCheckInterval)
	}
}

// holdForInSync takes a write's reply. Any checkpoint that is still unanswered is behind the write.
func (l *Link) holdForInSync(u *Unit, raw []byte) {
	held := &l.unreplicated
	held.writes = append(held.writes, heldWrite{Unit: u, start: len(held.replies), end: len(held.replies) + len(raw)})
	held.replies = append(held.replies, raw...)
	if held.unanswered == 0 {
		l.group.inSync.track(l)
		l.scheduleCheckpoint()
	}
}

// checkpointReceiver takes the primary's reply to a checkpoint. One that was refused reaches no replica, and so is soon late and repeated.
type checkpointReceiver Link

func (r *checkpointReceiver) Receive(number int, reply outcome.Reply) {
	l, held := (*Link)(r), &r.unreplicated
	if reply.HasCode("BUSY ") {
		held.busyAt = l.loop.Elapsed()
	}
	for held.unanswered--; held.uncovered < len(held.writes); held.uncovered++ {
		w := &held.writes[held.uncovered]
		w.checkpoint, w.coveredAt = uint64(number), l.loop.Elapsed()
	}
	l.releaseReplicated()
}

// releaseReplicated answers the writes that every member has.
func (l *Link) releaseReplicated() {
	held, members := &l.unreplicated, l.group.inSync.members
	if len(members) == 0 {
		l.releaseWhile(nil, func(heldWrite) bool { return true })
		return
	}
	reached := held.heard[members[0]]
	for _, m := range members[1:] {
		reached = min(reached, held.heard[m])
	}
	l.releaseWhile(nil, func(w heldWrite) bool { return w.checkpoint != 0 && w.checkpoint <= reached })
}

// failUnreplicated is for the end of the connection, after which nobody can tell what became of the writes.
func (l *Link) failUnreplicated(cause error) {
	if l.unreplicated.id != 0 {
		l.releaseWhile(cause, func(heldWrite) bool { return true })
	}
}

// releaseWhile hands on the oldest replies, or with a cause fails their writes. A receiver may
// end the link and so come back here, which is why each write leaves the list before it is handed on.
func (l *Link) releaseWhile(cause error, ready func(heldWrite) bool) {
	held := &l.unreplicated
	for held.first < len(held.writes) && ready(held.writes[held.first]) {
		w := held.writes[held.first]
		held.first++
		reply := outcome.Of(held.replies[w.start:w.end])
		if cause != nil && !reply.IsError() {
			reply = outcome.Unavailable(l.group.Name, cause, outcome.MaybeApplied)
			l.group.Stats.Unconfirmed++
		}
		l.Hand(w.Unit, reply)
	}
	if held.trim(); len(held.writes) == 0 && held.unanswered == 0 {
		clear(held.heard)
		delete(l.group.inSync.links, held.id)
	}
}

// trim moves no more writes than it drops, so it takes linear time in all.
func (held *unreplicated) trim() {
	if held.first == 0 || held.first < len(held.writes)-held.first {
		return
	}
	dropped := held.writes[held.first-1].end
	held.writes, held.replies = slices.Delete(held.writes, 0, held.first), append(held.replies[:0], held.replies[dropped:]...)
	held.first, held.uncovered = 0, max(held.uncovered-held.first, 0)
	for i := range held.writes {
		held.writes[i].start -= dropped
		held.writes[i].end -= dropped
	}
	if len(held.writes) == 0 && cap(held.replies) > maxKeptJournalBytes {
		held.writes, held.replies = nil, nil
	}
}

// oldest returns the write that has waited longest, if any waits.
func (held *unreplicated) oldest() (w heldWrite, found bool) {
	if held.first == len(held.writes) {
		return w, false
	}
	return held.writes[held.first], true
}

// checkLate reports the members that keep writes waiting, so that they are taken out of the set,
// and fails the writes for which that takes too long. Time counts from the primary's answer to
// the checkpoint: until then, it is the primary that is slow.
func (set *inSync) checkLate() {
	g := set.group
	now, timeout := g.Loop.Elapsed(), cmp.Or(g.timeout, DefaultTimeout)
	for _, l := range set.links {
		w, found := l.unreplicated.oldest()
		if !found || w.checkpoint == 0 {
			continue
		}
		late := now-w.coveredAt >= min(g.downAfter, timeout/2)
		if late {
			l.checkPrimary(timeout)
		}
		for _, m := range set.members {
			switch {
			case l.unreplicated.heard[m] >= w.checkpoint:
			case l.isOverdue(w, timeout) && m.subscribed: // The connection may have died unnoticed.
				m.link.fail(errNotReplicated)
			case late || m.unreachable:
				g.Owner.Late(m.Address)
			}
		}
		l.releaseWhile(errNotReplicated, func(w heldWrite) bool { return w.checkpoint != 0 && l.isOverdue(w, timeout) })
	}
	if len(set.links) > 0 {
		set.timer.Reset(lateCheckInterval)
	}
}

// checkPrimary keeps a request under way, by which a busy primary shows. Such a one feeds no
// replica, and none leaves the set before it answers. If it is gone instead, the link times out.
func (l *Link) checkPrimary(timeout time.Duration) {
	if l.head == nil {
		l.scheduleCheckpoint()
	} else if l.Silence() >= timeout/busyDivisor {
		l.unreplicated.busyAt = l.loop.Elapsed()
	}
}

// isOverdue has the timeout run from when the primary was last busy, within the busy timeout.
func (l *Link) isOverdue(w heldWrite, timeout time.Duration) bool {
	now := l.loop.Elapsed()
	waited := now - w.coveredAt
	return waited >= timeout && (waited >= l.busyTimeout() || now-l.unreplicated.busyAt >= timeout)
}

func (set *inSync) newMember(address conf.Address) *member {
	m := &member{Replica: Replica{Address: address}, set: set}
	m.link = set.group.NewLink(Options{State: Default, Role: Subscribing, Replica: &m.Replica, Listener: m})
	m.retry = set.group.Loop.NewTimer(m.subscribe)
	m.subscribe()
	return m
}

func (m *member) subscribe() {
	m.link.Ask(func(reply outcome.Reply) {
		if m.subscribed = !reply.IsError(); !m.subscribed {
			m.Lost()
			return
		}
		m.unreachable = false
		for _, l := range m.set.links { // Their checkpoints may have passed unheard.
			l.scheduleCheckpoint()
		}
	}, "SSUBSCRIBE", m.set.channel)
}

// Intercept takes a checkpoint.
func (m *member) Intercept(raw []byte) bool {
	if !bytes.HasPrefix(raw, []byte("*3\r\n$8\r\nsmessage\r\n")) {
		return false
	}
	payload := payloadOf(raw)
	if l := m.set.links[binary.BigEndian.Uint64(payload)]; l != nil {
		l.unreplicated.heard[m] = binary.BigEndian.Uint64(payload[checkpointBytes/2:])
		l.releaseReplicated()
	}
	return true
}

// Lost subscribes again, at once unless the last attempt has failed.
func (m *member) Lost() {
	switch m.subscribed, m.unreachable = false, !m.subscribed; {
	case m.link.discarded:
	case m.unreachable:
		m.retry.Reset(RelistenDelay)
	default:
		m.retry.Reset(0)
	}
}
