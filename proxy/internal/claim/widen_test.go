package claim_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"keyway/proxy/internal/claim"
)

// widening is a fleet without faults, whose every message and loop a seed may delay.
type widening struct {
	*rand.Rand
	nodes []*wideningNode
	// owners has the claimant of each key.
	owners  map[claim.Hash]*claimant
	failure string
}

type wideningNode struct {
	*claim.Node
	fromPeers map[string][]claim.Message
	queues    [2]claim.Queue[struct{}]
	inboxes   [2][]claim.Message
	claimants []*claimant
}

// claimant claims its keys one set after the other. One with several sets is a script.
type claimant struct {
	sets    [][]claim.Hash
	tickets []claim.Ticket
	granted int
}

func (w *widening) deliver(from *wideningNode) {
	for _, out := range from.Outbox() {
		switch {
		case out.Peer != "":
			to := w.nodes[slices.IndexFunc(w.nodes, func(n *wideningNode) bool { return n.Self() == out.Peer })]
			to.fromPeers[from.Self()] = append(to.fromPeers[from.Self()], out.Message)
		case out.Kind == claim.Grant:
			h := from.claimants[slices.IndexFunc(from.claimants, func(h *claimant) bool { return slices.Contains(h.tickets, out.Ticket) })]
			for _, key := range h.sets[h.granted] {
				if other := w.owners[key]; other != nil && other != h {
					w.failure = fmt.Sprintf("two hold key %d", key)
				}
				w.owners[key] = h
			}
			h.granted++
		default:
			for loop := range from.inboxes {
				from.inboxes[loop] = append(from.inboxes[loop], out.Message)
			}
		}
	}
}

// steps returns all that a node can do next.
func (w *widening) steps(n *wideningNode, goesFirst bool) (steps []func()) {
	for _, peer := range w.nodes {
		if waiting := n.fromPeers[peer.Self()]; len(waiting) > 0 {
			steps = append(steps, func() { n.fromPeers[peer.Self()] = waiting[1:]; n.Receive(peer.Self(), waiting[0]) })
		}
	}
	for loop, inbox := range n.inboxes {
		if len(inbox) > 0 {
			steps = append(steps, func() { n.inboxes[loop] = inbox[1:]; n.take(&n.queues[loop], inbox[0]) })
		}
	}
	for _, h := range n.claimants {
		if h.granted == len(h.tickets) {
			steps = append(steps, func() { w.advance(n, h, goesFirst) })
		}
	}
	return steps
}

func (n *wideningNode) take(q *claim.Queue[struct{}], m claim.Message) {
	if m.Kind == claim.Request {
		q.Add(m.Claim)
	} else {
		q.Remove(q.Find(m.Stamp))
	}
	for p := q.Next(); p != nil; p = q.Next() {
		n.Agreed(p.Stamp)
	}
}

func (w *widening) advance(n *wideningNode, h *claimant, goesFirst bool) {
	switch {
	case h.granted == len(h.sets):
		for _, key := range slices.Concat(h.sets...) {
			delete(w.owners, key)
		}
		n.claimants = slices.DeleteFunc(n.claimants, func(other *claimant) bool { return other == h })
		for _, ticket := range h.tickets {
			n.Release(ticket)
		}
	case h.granted > 0 && goesFirst:
		h.tickets = append(h.tickets, n.Widen(h.tickets[0], claim.Index(claim.Keys{Hashes: h.sets[h.granted], Widens: true})))
	default:
		h.tickets = append(h.tickets, n.Claim(claim.Index(claim.Keys{Hashes: h.sets[h.granted]})))
	}
}

func simulateWidening(seed uint64, goesFirst bool) (failure string) {
	w := &widening{Rand: rand.New(rand.NewPCG(seed, 0)), owners: map[claim.Hash]*claimant{}}
	for i := range 1 + w.IntN(3) {
		n := &wideningNode{Node: claim.NewNode(fmt.Sprint("p", i), 2), fromPeers: map[string][]claim.Message{}}
		for range 4 {
			var keys []claim.Hash
			for _, number := range w.Perm(5) {
				keys = append(keys, claim.HashOf([]byte{byte(number)}))
			}
			n.claimants = append(n.claimants, &claimant{sets: [][]claim.Hash{keys[:2]}})
			if w.IntN(2) == 0 {
				n.claimants[len(n.claimants)-1].sets = [][]claim.Hash{{keys[0], claim.RightToWiden}, keys[1:2], keys[2:3]}
			}
		}
		w.nodes = append(w.nodes, n)
	}
	for _, n := range w.nodes {
		for _, peer := range w.nodes {
			if peer != n {
				n.Connect(peer.Self())
			}
		}
		w.deliver(n)
	}
	for w.failure == "" {
		var steps []func()
		for _, n := range w.nodes {
			for _, step := range w.steps(n, goesFirst) {
				steps = append(steps, func() { step(); w.deliver(n) })
			}
		}
		if len(steps) == 0 {
			break
		}
		steps[w.IntN(len(steps))]()
	}
	if slices.ContainsFunc(w.nodes, func(n *wideningNode) bool { return len(n.claimants) > 0 }) {
		return cmp.Or(w.failure, "deadlock")
	}
	return w.failure
}

func TestScriptsThatWidenTheirClaimsShareNoKeyAndNeverDeadlock(t *testing.T) {
	t.Parallel()
	deadlocks := 0
	for seed := range uint64(2000) {
		if failure := simulateWidening(seed, true); failure != "" {
			t.Fatalf("seed %d: %s", seed, failure)
		}
		if seed < 100 && simulateWidening(seed, false) == "deadlock" {
			deadlocks++
		}
	}
	if deadlocks == 0 {
		t.Error("plain claims would do as well")
	}
}
