package embedded_test

import (
	"syscall"
	"testing"

	"keyway/internal/testkit"
)

func TestAShardTakesMoreConnectionsThanAStoreDoesByDefault(t *testing.T) {
	const connections, otherDescriptors = 10_300, 200
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil || limit.Cur < connections+otherDescriptors {
		t.Skipf("a process may have only %d descriptors (%v)", limit.Cur, err)
	}
	p := newPool(t)
	socket := p.keepOnly("a")
	for range connections {
		testkit.Dial(t, socket).Expect("+OK\r\n", "AUTH", password)
	}
	p.connect(socket)
}
