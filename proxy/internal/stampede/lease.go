// Package stampede spares the database behind a cache. Of the clients that miss a protected key, a
// lease tells one and has the others wait for its value, and jitter keeps keys from expiring together.
package stampede

import (
	"cmp"
	"sync"
	"time"

	"keyway/hotkey"
	"keyway/internal/eventloop"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/gate"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/task"
)

// readsPerTerm is how often in a lease's term a waiter reads again by itself, in
// case the key has been set through another proxy.
const readsPerTerm = 8

// Leases are a pool's. All loops share them.
type Leases struct {
	mutex sync.Mutex
	held  hotkey.Leases
}

// Fill ends the lease on a key that has been set.
func (l *Leases) Fill(id hotkey.ID, now time.Duration) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.held.Fill(id, now)
}

// AppendFilled appends the leased keys that a client's command may set.
func AppendFilled(dst []hotkey.ID, client task.Session, cmd *call.Call) []hotkey.ID {
	for each := range cmd.Commands() {
		if !each.Writes() {
			continue
		}
		for index, use := range each.Spec.Keys(each.Args) {
			if key := each.Args[index]; use.Writes() && hotkey.ProtectionFor(client.Pool().Config.Protections, key).MissLease > 0 {
				dst = append(dst, hotkey.ID{Name: hotkey.Name(key), Database: client.State().Database})
			}
		}
	}
	return dst
}

// Reads are one client's leased reads that have no reply yet.
type Reads map[hotkey.Name]*Read

// Admit reports whether a command may follow them, given its own read or nil. A leased
// read may be repeated, so only those of other keys may.
func (reads Reads) Admit(next *Read) bool {
	return len(reads) == 0 || next != nil && reads[next.id.Name] == nil
}

// Read is a GET that is told of a missing key only if it is the first to be, or has waited a whole term.
type Read struct {
	leases *Leases
	client task.Session
	gates  *gate.Loop
	id     hotkey.ID
	term   time.Duration
	among  Reads
	to     link.Receiver

	sentAt   time.Duration
	deadline time.Duration // zero until it has missed
	timer    *eventloop.Timer
	// turn is set while it waits for a claim on its key.
	turn *gate.Turn
}

// NewRead returns nil unless a command is the GET of a leased key.
func (l *Leases) NewRead(client task.Session, gates *gate.Loop, cmd *call.Call) *Read {
	if cmd.Spec != call.Get {
		return nil
	}
	term := hotkey.ProtectionFor(client.Pool().Config.Protections, cmd.Args[1]).MissLease
	if term == 0 {
		return nil
	}
	return &Read{leases: l, client: client, gates: gates, id: hotkey.ID{Name: hotkey.Name(cmd.Args[1]), Database: client.State().Database}, term: term}
}

// Begin is called as the GET is sent, with the read as its receiver. The last reply goes on to another.
func (r *Read) Begin(among Reads, to link.Receiver) {
	// Earlier than any look at a hot key's gate, so that a later fill counts as overtaking.
	r.among, r.to, r.sentAt, among[r.id.Name] = among, to, r.client.Pool().Loop.Clock(), r
}

// Receive takes a reply to the GET.
func (r *Read) Receive(_ int, reply outcome.Reply) {
	switch now := r.client.Pool().Process.Clock(); {
	case !reply.IsNull():
		if r.deadline > 0 && !reply.IsError() {
			r.leases.Fill(r.id, now)
		}
	case r.client.Gone(), r.deadline > 0 && now >= r.deadline:
	default:
		if r.deadline = cmp.Or(r.deadline, now+r.term); r.waits(now) {
			return
		}
	}
	delete(r.among, r.id.Name)
	r.to.Receive(0, reply)
}

// waits takes a miss, and reports whether the client is not to be told of it yet.
func (r *Read) waits(now time.Duration) bool {
	p := r.client.Pool()
	wake := func() {
		p.Loop.Post(func() {
			if r.timer.Armed() {
				r.readAgain()
			}
		})
	}
	r.leases.mutex.Lock()
	miss := r.leases.held.Missed(r.id, hotkey.Reader{Client: r.client.ID(), SentAt: r.sentAt, Wake: wake}, now, r.term)
	r.leases.mutex.Unlock()
	if miss == hotkey.Answer {
		return false
	}
	if r.timer == nil {
		r.timer = p.Loop.NewTimer(r.readAgain)
		p.Stats.HotKeys.LeaseWaits++
	}
	if miss == hotkey.Reread {
		r.readAgain()
	} else {
		r.timer.Reset(min(r.term/readsPerTerm, r.deadline-now))
	}
	return true
}

// Resume is for the turn.
func (r *Read) Resume() { r.readAgain() }

func (r *Read) readAgain() {
	c, p, key := r.client, r.client.Pool(), []byte(r.id.Name)
	r.timer.Stop()
	r.turn.End()
	r.turn = nil
	if r.sentAt = p.Process.Clock(); c.Gone() || p.HoldOnKey(key) != nil {
		r.Receive(0, outcome.Of(resp.AppendNull(nil, c.State().Protocol))) // The last miss stands.
		return
	}
	get := call.New("GET", string(key))
	var refusal error
	if r.turn, refusal = r.gates.Check(p, get, false, r); refusal != nil {
		r.Receive(0, outcome.Error(refusal))
	} else if r.turn == nil {
		c.LinkTo(p.Owner(key)).Send(c.Sender(), r, 0, get)
	}
}
