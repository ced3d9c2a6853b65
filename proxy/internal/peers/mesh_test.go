package peers

import (
	"bufio"
	"errors"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"keyway/internal/testkit"
	"keyway/proxy/internal/claim"
	"keyway/proxy/internal/gate"
	"keyway/proxy/internal/pubsub"
)

// rig is a mesh without loops, whose one peer is played by the test.
type rig struct {
	*Mesh
	t      *testing.T
	socket net.Conn
	in     *bufio.Reader
	// muted stops the peer's heartbeats.
	muted atomic.Bool
}

func newRig(t *testing.T) *rig {
	t.Helper()
	r := &rig{Mesh: New(gate.NewHub(receiver, 0, nil), new(pubsub.Audience)), t: t}
	t.Cleanup(r.RemoveAll)
	r.connect()
	r.write(appendMessage(nil, claim.Message{Kind: claim.Sync}))
	r.await("synced", func(p Peer) bool { return p.Synced })
	return r
}

// connect returns the mesh's Sync.
func (r *rig) connect() claim.Message {
	r.t.Helper()
	ours, theirs := net.Pipe()
	r.socket, r.in = theirs, bufio.NewReader(theirs)
	if err := errors.Join(theirs.SetDeadline(time.Now().Add(testkit.Patience)), r.Attach(sender, ours)); err != nil {
		r.t.Fatal(err)
	}
	go func() {
		for err := error(nil); err == nil && r.t.Context().Err() == nil; time.Sleep(tickInterval / 4) {
			if !r.muted.Load() {
				_, err = theirs.Write(appendBare(nil, heartbeat))
			}
		}
	}()
	return r.expect(syncClaims).message
}

func (r *rig) write(stream []byte) {
	r.t.Helper()
	if _, err := r.socket.Write(stream); err != nil {
		r.t.Fatal(err)
	}
}

// next skips what has nothing to do with claims.
func (r *rig) next() (frame, error) {
	for {
		data, err := nextFrame(r.in)
		if err != nil {
			return frame{}, err
		}
		if f, err := decode(data, receiver, sender); err != nil || f.kind != heartbeat && f.kind != report {
			return f, err
		}
	}
}

func (r *rig) expect(want kind) frame {
	r.t.Helper()
	f, err := r.next()
	if err != nil || f.kind != want {
		r.t.Fatalf("got a frame of kind %d, with error %v; want kind %d", f.kind, err, want)
	}
	return f
}

func (r *rig) expectHangUp() {
	r.t.Helper()
	if f, err := r.next(); !errors.Is(err, io.EOF) {
		r.t.Fatalf("got a frame of kind %d, with error %v; want the end", f.kind, err)
	}
}

func (r *rig) await(what string, condition func(Peer) bool) {
	r.t.Helper()
	testkit.Eventually(r.t, "the peer is "+what, func() bool {
		peers, _ := r.Peers()
		return condition(peers[sender])
	})
}

// claim asks for a key, and returns the peers that have yet to agree.
func (r *rig) claim() (ticket claim.Ticket, awaited []string) {
	r.hub.Step(func(n *claim.Node) {
		ticket = n.Claim(keysOf(1))
		awaited = n.Awaited(ticket)
	})
	return ticket, awaited
}

func TestAPeerThatSendsNonsenseIsHungUpOnAndStillWaitedFor(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.write([]byte{0, 0, 0, 2, byte(request), 1})
	r.expectHangUp()
	if _, awaited := r.claim(); !slices.Equal(awaited, []string{sender}) {
		t.Errorf("a claim waits for %q", awaited)
	}
}

func TestAGoodbyeBehindAnUnknownFrameEndsTheWaitForAPeer(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.write(appendBare([]byte{0, 0, 0, 3, 200, 1, 2}, goodbye))
	r.await("gone", func(p Peer) bool { return p.Left })
	if _, awaited := r.claim(); len(awaited) > 0 {
		t.Errorf("a claim waits for %q", awaited)
	}
	if err := r.Attach(sender, r.socket); !errors.Is(err, ErrLeft) {
		t.Errorf("a new connection gives %v", err)
	}
}

func TestAClaimIsPutOffWhileAPeerIsSilent(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.claim()
	r.expect(request)
	r.muted.Store(true)
	r.expect(release)
	r.await("silent", func(p Peer) bool { return p.Silence > 0 })
	r.muted.Store(false)
	r.expect(request)
}

// grant has the peer agree to a claim.
func (r *rig) grant() (ticket claim.Ticket) {
	r.t.Helper()
	ticket, _ = r.claim()
	r.write(appendMessage(nil, claim.Message{Kind: claim.Agree, Claim: r.expect(request).message.Claim}))
	testkit.Eventually(r.t, "the claim is granted", func() (granted bool) {
		r.hub.Step(func(n *claim.Node) { granted = len(n.Awaited(ticket)) == 0 })
		return granted
	})
	return ticket
}

func TestANewConnectionStartsWithTheClaimsInForce(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.grant()
	if claims := r.connect().Claims; len(claims) != 1 || !claims[0].Granted {
		t.Errorf("it starts with %+v", claims)
	}
}

func TestAProxyThatStopsWithAClaimNeitherReleasesItNorSaysGoodbye(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	ticket := r.grant()
	r.Stop()
	r.hub.Step(func(n *claim.Node) { n.Release(ticket) })
	if r.Leave() {
		t.Error("it claims to have left nothing")
	}
	r.expectHangUp()
}

func TestAnIdleProxySaysGoodbye(t *testing.T) {
	t.Parallel()
	r, clean := newRig(t), make(chan bool)
	go func() { clean <- r.Leave() }()
	r.expect(goodbye)
	if r.socket.Close(); !<-clean {
		t.Error("it claims to have left something")
	}
}

func TestWhatWaitsForAPeerThatDoesNotReadIsBounded(t *testing.T) {
	t.Parallel()
	ours, theirs := net.Pipe()
	c, long := newConn(ours), claim.Message{Kind: claim.Request, Claim: claimOf(1, keysOf(claim.MaxListed), false)}
	for range 2*maxFrameBytes/(claim.MaxListed*hashBytes) + 2 { // The writer may have taken one batch.
		c.send(long)
	}
	_ = theirs.SetWriteDeadline(time.Now().Add(testkit.Patience)) // It fails if the pipe is closed already.
	if _, err := theirs.Write([]byte{0}); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("the connection is still open: %v", err)
	}
}
