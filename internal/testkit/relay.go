package testkit

import (
	"bytes"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"keyway/internal/testkit/blackhole"
)

// Relay stands between a client and a server, to make the network misbehave.
type Relay struct {
	Addr string

	t        testing.TB
	target   string
	requests gate
	replies  gate
	received atomic.Int64

	mutex       sync.Mutex
	listener    net.Listener // nil while down
	conns       map[net.Conn]struct{}
	sessions    []*session
	shunned     []string
	intercepts  []*intercept
	partitioned bool
	running     sync.WaitGroup
}

// session is one client's connection.
type session struct {
	client   net.Conn
	requests gate
	ended    chan struct{}
	greeting []byte // its first requests, under the relay's mutex
	// muted is what keeps its replies back, or nil.
	muted atomic.Pointer[intercept]
}

// greetingBytes hold any handshake.
const greetingBytes = 512

// gate lets bytes through unless it is locked.
type gate struct {
	sync.RWMutex
	shut bool
}

func (g *gate) set(shut bool) {
	switch {
	case shut && !g.shut:
		g.Lock()
	case !shut && g.shut:
		g.Unlock()
	}
	g.shut = shut
}

// NewRelay forwards connections to a TCP address until the test ends.
func NewRelay(t testing.TB, target string) *Relay {
	t.Helper()
	r := &Relay{Addr: FreeAddress(t), t: t, target: target, conns: map[net.Conn]struct{}{}}
	r.Up()
	t.Cleanup(func() {
		r.Down()
		r.Resume()
		r.running.Wait()
	})
	return r
}

// Stall stops forwarding in both directions. Connections are still accepted.
func (r *Relay) Stall() {
	r.requests.set(true)
	r.replies.set(true)
}

// Partition makes the relay a host that is cut off: nothing sent to it is acknowledged, and no
// connection to it completes. [Relay.Stall] is a host that is there, with a server that is silent.
func (r *Relay) Partition() {
	if runtime.GOOS != "linux" {
		r.t.Skip("this test is skipped: a partition takes Linux")
	}
	r.setPartitioned(true)
	r.Stall()
}

// Heal undoes Partition. What was sent meanwhile arrives when TCP next repeats it.
func (r *Relay) Heal() {
	r.setPartitioned(false)
	r.Resume()
}

func (r *Relay) setPartitioned(partitioned bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.partitioned = partitioned
	if err := blackhole.Set(r.listener.(*net.TCPListener), partitioned); err != nil {
		r.t.Fatal(err)
	}
	for _, s := range r.sessions {
		r.applyPartition(s)
	}
}

func (r *Relay) applyPartition(s *session) {
	_ = blackhole.Set(s.client.(*net.TCPConn), r.partitioned) // It may be closed already.
}

// DelayReplies lets requests through, and keeps their replies back.
func (r *Relay) DelayReplies() { r.replies.set(true) }

// Detain keeps back the requests on the connections that are open now, as a network
// may. deliver lets them arrive after all, and returns when those connections have ended.
func (r *Relay) Detain() (deliver func()) {
	r.mutex.Lock()
	detained := slices.Clone(r.sessions)
	r.mutex.Unlock()
	for _, s := range detained {
		s.requests.set(true)
	}
	deliver = sync.OnceFunc(func() {
		for _, s := range detained {
			s.client.Close()
			s.requests.set(false)
			<-s.ended
		}
	})
	r.t.Cleanup(deliver)
	return deliver
}

// Resume undoes Stall and DelayReplies.
func (r *Relay) Resume() {
	r.requests.set(false)
	r.replies.set(false)
}

// Shun drops the requests of every connection whose handshake holds a text, such as its name.
func (r *Relay) Shun(text string) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.shunned = append(r.shunned, text)
}

// Welcome undoes Shun, and cuts the connections that have lost requests by it.
func (r *Relay) Welcome() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, s := range r.sessions {
		if r.shuns(s) {
			s.client.Close()
		}
	}
	r.shunned = nil
}

func (r *Relay) shuns(s *session) bool {
	return slices.ContainsFunc(r.shunned, func(text string) bool { return bytes.Contains(s.greeting, []byte(text)) })
}

// admit notes a session's requests, and reports whether they may pass.
func (r *Relay) admit(s *session, requests []byte) bool {
	r.received.Add(int64(len(requests)))
	r.mutex.Lock()
	defer r.mutex.Unlock()
	s.greeting = append(s.greeting, requests[:min(len(requests), greetingBytes-len(s.greeting))]...)
	return !r.shuns(s)
}

// Received is the number of request bytes read so far.
func (r *Relay) Received() int64 { return r.received.Load() }

// Cut closes the open connections.
func (r *Relay) Cut() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for conn := range r.conns {
		conn.Close()
	}
	clear(r.conns)
}

// Reset is Cut without the orderly end, as when a peer has crashed.
func (r *Relay) Reset() {
	r.mutex.Lock()
	for conn := range r.conns {
		_ = conn.(*net.TCPConn).SetLinger(0) // It may be closed already.
	}
	r.mutex.Unlock()
	r.Cut()
}

// Down cuts the connections and refuses new ones.
func (r *Relay) Down() {
	r.mutex.Lock()
	if r.listener != nil {
		stopListening(r.listener)
		r.listener = nil
	}
	r.mutex.Unlock()
	r.Cut()
}

// Up undoes Down.
func (r *Relay) Up() {
	listener, err := blackhole.Listen(r.Addr)
	if err != nil {
		r.t.Fatal(err)
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.listener = listener
	r.running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			r.running.Go(func() { r.serve(listener, conn) })
		}
	})
}

func (r *Relay) serve(listener net.Listener, client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", r.target)
	if err != nil {
		return
	}
	defer server.Close()
	s := &session{client: client, ended: make(chan struct{})}
	defer close(s.ended)
	r.mutex.Lock()
	r.sessions = append(r.sessions, s)
	r.applyPartition(s)
	open := r.listener == listener
	r.conns[client], r.conns[server] = struct{}{}, struct{}{}
	r.mutex.Unlock()
	if open {
		r.running.Go(func() {
			pump(server, client, func(data []byte) bool { return r.admit(s, data) && r.inspect(s, data) }, &r.requests, &s.requests)
		})
		pump(client, server, s.awaitUnmuted, &r.replies)
	}
}

func pump(to, from net.Conn, admit func([]byte) bool, gates ...*gate) {
	buffer := make([]byte, 32<<10)
	for {
		n, readErr := from.Read(buffer)
		if !admit(buffer[:n]) {
			n = 0
		}
		for _, through := range gates {
			through.RLock()
			through.RUnlock() //nolint:staticcheck // Only passing the gate matters.
		}
		if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
			_ = to.(*net.TCPConn).CloseWrite() // It may be closed already.
			return
		}
	}
}
