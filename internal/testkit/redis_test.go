package testkit

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// The test runs itself again under a PATH of scripts that only print a version.
func TestRedisToolsAreTakenOnlyFromBesideTheReference(t *testing.T) {
	t.Parallel()
	if os.Getenv("KEYWAY_FIND_TOOL") != "" {
		t.Log("found", Program(t, "redis-benchmark"))
		return
	}
	install := func(version string, programs ...string) string {
		dir := t.TempDir()
		for _, name := range programs {
			if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\necho '"+version+"'\n"), 0o700); err != nil {
				t.Fatal(err)
			}
		}
		return dir
	}
	tools := install("redis-benchmark 7.0.15", "redis-benchmark")
	reference := install("Redis server v=7.2.11", "redis-server", "redis-benchmark")
	for _, c := range []struct{ path, ci, want string }{
		{install(""), "", "is skipped: the PATH has no redis-server"},
		{tools, "", "is skipped"},
		{tools, "true", "--- FAIL"},
		{install("Redis server v=7.0.15", "redis-server", "redis-benchmark"), "", "is skipped"},
		{install("Valkey server v=7.2.5", "redis-server", "redis-benchmark"), "", "is skipped"},
		{install("Redis server v=7.2.11", "redis-server") + ":" + tools, "", "is skipped: redis-benchmark is not installed"},
		{tools + ":" + reference, "true", "found " + reference},
	} {
		cmd := exec.Command(os.Args[0], "-test.v", "-test.run", t.Name())
		cmd.Env = append(cmd.Environ(), "KEYWAY_FIND_TOOL=1", "PATH="+c.path, "CI="+c.ci)
		if output, _ := cmd.CombinedOutput(); !strings.Contains(string(output), c.want) {
			t.Errorf("no %q with CI=%s, in:\n%s", c.want, c.ci, output)
		}
	}
}
