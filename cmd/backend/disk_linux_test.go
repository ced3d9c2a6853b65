package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"keyway/internal/testkit"
)

// limitFiles stands in for a full disk: the process's writes fail beyond a size.
func limitFiles(t *testing.T, process *testkit.Process, sizeBytes uint64) {
	if err := unix.Prlimit(process.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: sizeBytes, Max: unix.RLIM_INFINITY}, nil); err != nil {
		t.Fatal(err)
	}
}

func awaitWritable(t *testing.T, c *testkit.Conn) {
	testkit.Eventually(t, "writes to be taken again", func() bool { return c.Do("SET", "after", "v").Err() == nil })
}

func TestWhileTheLogsDiskIsFullWritesAreRefusedAndReadsGoOn(t *testing.T) {
	t.Parallel()
	args := []string{"--dir", t.TempDir(), "--appendonly", "yes", "--appendfsync", "always"}
	process, c := serveLoaded(t, args...)
	c.Expect("+OK\r\n", "SET", "before", "v")
	limitFiles(t, process, 4096)
	unlucky := testkit.Dial(t, c.RemoteAddr().String())
	unlucky.Send("SET", "large", strings.Repeat("v", 8192))
	unlucky.ExpectClosed()
	c.ExpectError([]string{"SET", "a", "v"}, "MISCONF", "file too large")
	c.ExpectError([]string{"EVAL", "return redis.call('SET', 'a', 'v')", "0"}, "MISCONF")
	c.Expect("$1\r\nv\r\n", "GET", "before")

	limitFiles(t, process, unix.RLIM_INFINITY)
	awaitWritable(t, c)
	process.Kill()
	_, c = serveLoaded(t, args...)
	c.Expect(":3\r\n", "EXISTS", "before", "large", "after", "a")
}

func TestOnAFullDiskTheLastGoodSnapshotSurvives(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	process, c := serveLoaded(t, "--dir", dir, "--save", "3600 1")
	c.Expect("+OK\r\n", "SET", "before", "v")
	c.Expect("+OK\r\n", "SAVE")
	c.Expect("+OK\r\n", "SET", "large", strings.Repeat("v", 1<<20))
	limitFiles(t, process, 4096)
	c.ExpectError([]string{"SAVE"}, "file too large")
	c.ExpectError([]string{"SET", "a", "v"}, "MISCONF")
	c.ExpectError([]string{"SHUTDOWN"}, "Errors trying to SHUTDOWN")
	c.Expect("$1\r\nv\r\n", "GET", "before")

	copied := t.TempDir()
	if err := os.Link(filepath.Join(dir, "dump.rdb"), filepath.Join(copied, "dump.rdb")); err != nil {
		t.Fatal(err)
	}
	_, restored := serveLoaded(t, "--dir", copied)
	restored.Expect("*1\r\n$6\r\nbefore\r\n", "KEYS", "*")

	limitFiles(t, process, unix.RLIM_INFINITY)
	awaitWritable(t, c)
}
