package testkit

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"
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

// FreePort reserves a loopback port until the test ends. The port lies below the
// range that the kernel hands out, and a file lock keeps it from other tests, so
// it stays free even while a server on it is down.
func FreePort(t testing.TB) int {
	t.Helper()
	const first, count = 12_000, 8_000
	for range count {
		port := first + rand.IntN(count)
		if lockPort(t, port) {
			if listener, err := net.Listen("tcp", Loopback(port)); err == nil {
				stopListening(listener)
				return port
			}
		}
	}
	t.Fatal("no free port")
	return 0
}

// stopListening frees a port at once. After Close alone, a child that another test
// has forked keeps the socket listening until it calls exec.
func stopListening(listener net.Listener) {
	if raw, err := listener.(*net.TCPListener).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RDWR) })
	}
	listener.Close()
}

// lockPort takes a lock that the kernel drops if the test binary dies.
func lockPort(t testing.TB, port int) bool {
	path := fmt.Sprintf("%s/keyway-test-ports-%d", os.TempDir(), os.Getuid())
	if err := os.MkdirAll(path, 0o700); err != nil {
		t.Fatal(err)
	}
	file, err := os.Create(path + "/" + strconv.Itoa(port))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil
}

// Loopback is the address of a port on this machine.
func Loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// FreeAddress is [FreePort] as an address.
func FreeAddress(t testing.TB) string {
	t.Helper()
	return Loopback(FreePort(t))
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

// SocketDir returns a temporary folder whose path is short enough for Unix sockets.
func SocketDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "kw")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}
