package testkit

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
)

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

// OwnOuterHost is an address of this machine that is not loopback.
func OwnOuterHost(t testing.TB) string {
	t.Helper()
	addresses, err := net.InterfaceAddrs()
	if err != nil {
		t.Fatal(err)
	}
	for _, address := range addresses {
		if own, isIP := address.(*net.IPNet); isIP && own.IP.To4() != nil && own.IP.IsGlobalUnicast() {
			return own.IP.String()
		}
	}
	t.Skip("this machine has only loopback addresses")
	return ""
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
