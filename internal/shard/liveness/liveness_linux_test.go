package liveness_test

import (
	"errors"
	"net"
	"syscall"
	"testing"

	"keyway/conf"
	"keyway/internal/shard/liveness"
	"keyway/internal/testkit"
)

type descriptor int

func (d descriptor) FD() int { return int(d) }

// connect returns a connection through a relay that has forwarded on it, and its descriptor.
func connect(t *testing.T) (relay *testkit.Relay, conn net.Conn, fd int) {
	t.Parallel()
	silent, err := net.Listen("tcp", testkit.FreeAddress(t))
	if err != nil {
		t.Fatal(err)
	}
	relay = testkit.NewRelay(t, silent.Addr().String())
	if conn, err = net.Dial("tcp", relay.Addr); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close(); silent.Close() })
	raw, _ := conn.(*net.TCPConn).SyscallConn()
	_ = raw.Control(func(own uintptr) { fd = int(own) })
	_, _ = conn.Write([]byte("x"))
	testkit.Eventually(t, "the byte has arrived", func() bool { return relay.Received() == 1 && liveness.Delivered(conn) })
	return relay, conn, fd
}

func TestDataThatIsNotAcknowledgedShowsALostHost(t *testing.T) {
	relay, conn, fd := connect(t)
	relay.Partition()
	_, _ = conn.Write([]byte("x"))
	testkit.Eventually(t, "the host is missed", func() bool { return !liveness.Acknowledges(fd) })
	if liveness.Delivered(conn) {
		t.Error("the byte counts as delivered")
	}
	relay.Heal()
	testkit.Eventually(t, "the host is back", func() bool { return liveness.Acknowledges(fd) && liveness.Delivered(conn) })
}

func TestAWatchShowsALostHostWhileNothingIsSent(t *testing.T) {
	relay, _, fd := connect(t)
	var hosts liveness.Hosts
	address := conf.Address{Network: conf.TCP, Addr: relay.Addr}
	end := hosts.Watch(address, descriptor(fd))
	if !hosts.IsBusy(address) || !liveness.Acknowledges(fd) {
		t.Error("the server does not count as busy")
	}
	relay.Partition()
	testkit.Eventually(t, "the host is missed", func() bool { return !liveness.Acknowledges(fd) })
	if end(); hosts.IsBusy(address) {
		t.Error("the server still counts as busy")
	}
}

func TestAGuardedHandshakeEndsWithItsHost(t *testing.T) {
	relay, conn, _ := connect(t)
	relay.Partition()
	err := liveness.Guard(conn, func() error {
		_, err := conn.Read(make([]byte, 1))
		return err
	})
	if !errors.Is(err, syscall.ETIMEDOUT) {
		t.Errorf("it ended with %v", err)
	}
}
