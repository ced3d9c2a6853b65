package claim_test

import (
	"slices"
	"testing"

	"keyway/proxy/internal/claim"
)

// promptFleet is nodes whose messages arrive at once, and whose loops have nothing to drain.
type promptFleet struct {
	nodes map[string]*claim.Node
	// told has the kinds of the messages about each node's tickets.
	told map[*claim.Node]map[claim.Ticket][]claim.Kind
}

func newPromptFleet(names ...string) *promptFleet {
	f := &promptFleet{nodes: map[string]*claim.Node{}, told: map[*claim.Node]map[claim.Ticket][]claim.Kind{}}
	for _, name := range names {
		n := claim.NewNode(name, 1)
		f.nodes[name], f.told[n] = n, map[claim.Ticket][]claim.Kind{}
		for _, other := range names {
			if other != name {
				n.Connect(other)
			}
		}
	}
	f.settle()
	return f
}

func (f *promptFleet) settle() {
	for moved := true; moved; {
		moved = false
		for name, n := range f.nodes {
			for _, out := range slices.Clone(n.Outbox()) {
				switch moved = true; {
				case f.nodes[out.Peer] != nil:
					f.nodes[out.Peer].Receive(name, out.Message)
				case out.Ticket != 0:
					f.told[n][out.Ticket] = append(f.told[n][out.Ticket], out.Kind)
				case out.Peer == "" && out.Kind == claim.Request:
					n.Agreed(out.Stamp)
				}
			}
		}
	}
}

func (f *promptFleet) expectTold(t *testing.T, n *claim.Node, ticket claim.Ticket, want ...claim.Kind) {
	t.Helper()
	if f.settle(); !slices.Equal(f.told[n][ticket], want) {
		t.Fatalf("%s was told %v of ticket %d, want %v", n.Self(), f.told[n][ticket], ticket, want)
	}
}

func shareOfThree() *claim.Keys {
	return claim.Index(claim.Keys{Hashes: []claim.Hash{3}, Shared: true, ReadOnly: true})
}

func writeOf(hashes ...claim.Hash) *claim.Keys { return claim.Index(claim.Keys{Hashes: hashes}) }

func TestAShareEndsForItsHolderBeforeAnyPeerIsTold(t *testing.T) {
	f := newPromptFleet("a", "b")
	a, b := f.nodes["a"], f.nodes["b"]
	share := a.Share(shareOfThree())
	f.expectTold(t, a, share, claim.Grant)
	f.expectTold(t, b, b.Claim(writeOf(3)), claim.Grant)
	if a.HasClaims() || !b.HasShares("a") {
		t.Error("the share counts as a claim, or is not known")
	}
	a.Receive("b", claim.Message{Kind: claim.Kill, Claim: claim.Claim{Stamp: claim.Stamp{Clock: 1, Proxy: "a"}}})
	if out := a.Outbox(); len(out) != 2 || out[0].Kind != claim.Kill || out[0].Ticket != share || out[1].Kind != claim.Release || out[1].Peer != "b" {
		t.Errorf("the node says %+v", out)
	}
}

func TestAShareIsNotGrantedWhileAPeerIsSilent(t *testing.T) {
	f := newPromptFleet("a", "b")
	a := f.nodes["a"]
	a.SetSilent("b", true)
	share := a.Share(shareOfThree())
	f.expectTold(t, a, share)
	a.Excuse("b")
	f.expectTold(t, a, share, claim.Grant)
}

func TestAWriteThatWaitsGoesAheadOfTheNextShare(t *testing.T) {
	var q claim.Queue[struct{}]
	first := q.Add(claim.Claim{Stamp: claim.Stamp{Clock: 5, Proxy: "a"}, Keys: shareOfThree()})
	turn := q.Wait(writeOf(3))
	next := q.Add(claim.Claim{Stamp: claim.Stamp{Clock: 1, Proxy: "b"}, Keys: shareOfThree()})
	for _, want := range []*claim.Place[struct{}]{first, turn, next} {
		if q.Next() != want || q.Next() != nil {
			t.Fatalf("%+v is not alone in force", want.Claim)
		}
		q.Remove(want)
	}
}

func TestARecoveryGoesAheadOfAScriptThatWaitsForIt(t *testing.T) {
	f := newPromptFleet("dead", "a", "b")
	dead, a, b := f.nodes["dead"], f.nodes["a"], f.nodes["b"]
	widening := claim.Index(claim.Keys{Hashes: []claim.Hash{3}, Widens: true})
	f.expectTold(t, dead, dead.Claim(writeOf(3, 5)), claim.Grant)
	script := a.Claim(writeOf(7, claim.RightToWiden))
	f.expectTold(t, a, script, claim.Grant)
	waiting := a.Widen(script, widening)
	f.expectTold(t, a, waiting)

	delete(f.nodes, "dead")
	a.Excuse("dead")
	b.Excuse("dead")
	recovery := b.Claim(claim.Index(claim.Keys{Scope: claim.Recovery}))
	f.expectTold(t, b, recovery, claim.Grant)
	finishing := b.Widen(recovery, widening)
	f.expectTold(t, b, finishing, claim.Grant)
	a.Drop("dead", nil)
	f.expectTold(t, a, waiting)
	b.Release(finishing)
	f.expectTold(t, a, waiting, claim.Grant)
}
