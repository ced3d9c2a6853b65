package persist_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

func expectAccepted(t *testing.T, checker, path, verdict string) {
	t.Helper()
	if output, err := exec.Command(testkit.Program(t, checker), path).CombinedOutput(); err != nil || !strings.Contains(string(output), verdict) {
		t.Errorf("%s: %v\n%s", checker, err, output)
	}
}

// writeBothFiles leaves a snapshot, and a log with both a base and commands.
func writeBothFiles(t *testing.T, c *testkit.Conn, withFieldExpiry bool) {
	add := func() {
		if storetest.AddEveryType(t, c); withFieldExpiry {
			storetest.AddExpiringFields(t, c)
		}
	}
	add()
	storetest.MustDo(t, c, "SWAPDB 0 1", "BGREWRITEAOF")
	awaitRewrite(t, c)
	add()
	storetest.MustDo(t, c, "SAVE")
}

func TestFilesCrossBothWays(t *testing.T) {
	t.Parallel()
	for _, p := range storetest.Peers() {
		t.Run("to "+p.Name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			s, c := storetest.Open(t, "dir", dir, "appendonly", "yes")
			writeBothFiles(t, c, p.LoadsFieldExpiry)
			want := storetest.ContentsOf(t, s.Addr)
			s.MustStop(t)
			for _, appendOnly := range []string{"no", "yes"} {
				storetest.ExpectContents(t, p.Start(t, "--dir", storetest.CopyOf(t, dir), "--appendonly", appendOnly).Addr, want)
			}
			if !p.HasFieldExpiry {
				expectAccepted(t, "redis-check-rdb", filepath.Join(dir, "dump.rdb"), "RDB looks OK")
				expectAccepted(t, "redis-check-aof", filepath.Join(dir, "appendonlydir", "appendonly.aof.manifest"), "All AOF files and manifest are valid")
			}
		})
		t.Run("from "+p.Name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			other := p.Start(t, "--dir", dir, "--appendonly", "yes", "--aof-timestamp-enabled", "yes")
			writeBothFiles(t, storetest.DialLoaded(t, other.Addr), p.HasFieldExpiry)
			want := storetest.ContentsOf(t, other.Addr)
			other.Kill()
			for _, appendOnly := range []string{"no", "yes"} {
				storetest.ExpectContents(t, storetest.Start(t, "dir", storetest.CopyOf(t, dir), "appendonly", appendOnly), want)
			}
		})
	}
}

func TestASnapshotHasTheLowestVersionThatHoldsItsValues(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	_, c := storetest.Open(t, "dir", dir)
	for _, step := range []struct{ command, header string }{
		{"SET text v", "REDIS0009"}, {"SADD words a b", "REDIS0009"}, {"HSET hash a 1", "REDIS0010"}, {"XGROUP CREATE log g $ MKSTREAM", "REDIS0010"},
		{"XGROUP CREATECONSUMER log g never-active", "REDIS0011"}, {"HEXPIRE hash 999 FIELDS 1 a", "REDIS0012"}, {"DEL hash log", "REDIS0009"},
	} {
		storetest.MustDo(t, c, step.command, "SAVE")
		if content := storetest.ReadFile(t, filepath.Join(dir, "dump.rdb")); !strings.HasPrefix(content, step.header) {
			t.Errorf("after %s the file starts with %.9s, want %s", step.command, content, step.header)
		}
	}
}
