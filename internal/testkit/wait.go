package testkit

import (
	"net"
	"testing"
	"time"
)

// Patience is how long a test waits for something that should happen. It only
// keeps a broken test from hanging, so it is far longer than anything takes.
const Patience = 60 * time.Second

// Eventually waits until condition holds.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !condition(); pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(pause)
	}
}

// AwaitListening waits until the process accepts connections on a TCP address.
func (p *Process) AwaitListening(t testing.TB, address string) {
	t.Helper()
	Eventually(t, p.Path+" listens on "+address, func() bool {
		if p.Exited() {
			t.Fatalf("%s has exited", p.Path)
		}
		conn, err := net.Dial("tcp", address)
		if err == nil {
			conn.Close()
		}
		return err == nil
	})
}
