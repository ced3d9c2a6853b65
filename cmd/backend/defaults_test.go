package main

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestACleanStopKeepsTheDataUnlessSavingIsTurnedOff(t *testing.T) {
	t.Parallel()
	const defaultRules = "3600 1 300 100 60 10000"
	for name, test := range map[string]struct{ file, rules string }{
		"no file":                   {"", defaultRules},
		"a file without save":       {"maxmemory 1gb\n", defaultRules},
		"the first line replaces":   {"save 900 1\nsave 60 5\n", "900 1 60 5"},
		"an empty line clears":      {"save 900 1\nsave \"\"\n", ""},
		"a line after an empty one": {"save \"\"\nsave 900 1\n", "900 1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			args := []string{"--dir", t.TempDir()}
			if test.file != "" {
				path := filepath.Join(t.TempDir(), "redis.conf")
				if err := os.WriteFile(path, []byte(test.file), 0o600); err != nil {
					t.Fatal(err)
				}
				args = append(args, path)
			}
			process, c := serveLoaded(t, args...)
			if rules := c.Do("CONFIG", "GET", "save").Elements[1].String(); rules != test.rules {
				t.Errorf("the rules are %q, want %q", rules, test.rules)
			}
			c.Expect(":5\r\n", "RPUSH", "c", "1", "2", "3", "4", "5")
			process.Signal(syscall.SIGTERM)
			expectExit(t, process, 0, "")

			want := ":5\r\n"
			if test.rules == "" {
				want = ":0\r\n"
			}
			_, c = serveLoaded(t, args...)
			c.Expect(want, "LLEN", "c")
		})
	}
}

func TestWithoutADirTheStoreSavesInItsWorkingFolder(t *testing.T) {
	t.Parallel()
	process, c := serveLoaded(t)
	dir := c.Do("CONFIG", "GET", "dir").Elements[1].String()
	process.Signal(syscall.SIGTERM)
	expectExit(t, process, 0, "")
	if _, err := os.Stat(filepath.Join(dir, "dump.rdb")); err != nil {
		t.Error(err)
	}
}
