package storetest

import (
	"net"
	"strings"
	"testing"

	"keyway/internal/testkit"
)

// Follow makes a server a replica, and waits for its link.
func Follow(t testing.TB, replica *testkit.Conn, primary string) {
	t.Helper()
	host, port, _ := net.SplitHostPort(primary)
	replica.Expect(ok, "REPLICAOF", host, port)
	AwaitText(t, replica, "master_link_status", "up")
}

// AwaitCatchUp waits until a replica has all that its primary has now.
func AwaitCatchUp(t testing.TB, primary, replica *testkit.Conn) {
	t.Helper()
	offset, id := InfoNumber(t, primary, "master_repl_offset"), InfoField(primary, "master_replid")
	testkit.Eventually(t, "the replica to catch up", func() bool {
		return InfoField(replica, "master_replid") == id && InfoField(replica, "master_link_status") == "up" && InfoNumber(t, replica, "master_repl_offset") >= offset
	})
}

// ExpectSyncs checks how many full and partial resynchronizations a primary has served.
func ExpectSyncs(t *testing.T, primary *testkit.Conn, full, partial int) {
	t.Helper()
	AwaitInfo(t, primary, "sync_partial_ok", partial)
	if got := InfoNumber(t, primary, "sync_full"); got != full {
		t.Errorf("there were %d full resynchronizations, want %d", got, full)
	}
}

// PrimaryAt spells an address as the replicaof setting does.
func PrimaryAt(address string) string { return strings.Replace(address, ":", " ", 1) }
