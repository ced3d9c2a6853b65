package transfer

import (
	"path/filepath"
	"strings"
	"testing"

	"keyway/internal/testkit"
)

func TestTheSpoolsDiskMustHoldASnapshotButNotTheSourcesMemory(t *testing.T) {
	t.Parallel()
	server := testkit.StartRedis(t)
	// About 20 MB of memory, and 4 MB of a snapshot.
	testkit.Dial(t, server.Addr).Expect("$-1\r\n", "EVAL", "for i = 1, 200000 do redis.call('RPUSH', i, 'x') end", "0")
	plan := Plan{Sources: []Server{{Address: server.Addr}}}
	if err := plan.checkRoom(t.Context(), "data", 8<<20, 0); err != nil {
		t.Error(err)
	}
	for free, logged := range map[int64]int64{1 << 20: 0, 8 << 20: 100 << 20} {
		if err := plan.checkRoom(t.Context(), "data", free, logged); err == nil || !strings.Contains(err.Error(), "the disk of data has") {
			t.Errorf("with %d bytes free and %d to log: %v", free, logged, err)
		}
	}
	plan.SpoolDir = filepath.Join(t.TempDir(), "missing")
	if err := CheckDisk(t.Context(), plan, 0); err == nil || !strings.Contains(err.Error(), plan.SpoolDir) {
		t.Errorf("without a folder: %v", err)
	}
}
