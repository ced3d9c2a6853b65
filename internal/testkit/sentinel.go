package testkit

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// StartSentinel starts a redis-sentinel that fails primaries over by itself. They are given by name.
func StartSentinel(t testing.TB, primaries map[string]string) *Redis {
	t.Helper()
	dir, port := t.TempDir(), FreePort(t)
	config := fmt.Sprintf("bind 127.0.0.1\nport %d\ndir %q\n", port, dir)
	for name, address := range primaries {
		config += fmt.Sprintf("sentinel monitor %s %s 1\nsentinel down-after-milliseconds %[1]s 1000\nsentinel failover-timeout %[1]s 2000\n",
			name, strings.Replace(address, ":", " ", 1))
	}
	path := filepath.Join(dir, "sentinel.conf")
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	r := &Redis{Addr: Loopback(port), Process: Start(t, exec.Command(Program(t, "redis-sentinel"), path))}
	r.AwaitListening(t, r.Addr)
	return r
}
