package testkit

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
)

// Redis is a redis-server that a test has started.
type Redis struct {
	*Process
	Addr string
}

// referenceDir has the PATH's redis-server, or is empty unless that is Redis 7.2.
var referenceDir = sync.OnceValue(func() string {
	path, _ := exec.LookPath("redis-server")
	if version, _ := exec.Command(path, "--version").Output(); !bytes.HasPrefix(version, []byte("Redis server v=7.2.")) {
		return ""
	}
	return filepath.Dir(path)
})

// referenceProgram looks only beside the reference. The tools of other versions differ
// in what they send, print and read, and not all of them can say which they are.
func referenceProgram(t testing.TB, name string) string {
	t.Helper()
	if referenceDir() == "" {
		Missing(t, "the PATH has no redis-server, or its first is not Redis 7.2")
	}
	path, err := exec.LookPath(filepath.Join(referenceDir(), name))
	if err != nil {
		Missing(t, name+" is not installed in "+referenceDir())
	}
	return path
}

// StartRedis starts the reference, redis-server 7.2 from the PATH, without
// persistence. settings are further flags.
func StartRedis(t testing.TB, settings ...string) *Redis {
	t.Helper()
	return startRedis(t, Program(t, "redis-server"), settings)
}

// StartRedis8 is [StartRedis] for the program that REDIS8_SERVER names.
func StartRedis8(t testing.TB, settings ...string) *Redis {
	t.Helper()
	return startRedis(t, namedBy(t, "REDIS8_SERVER", "redis-server 8"), settings)
}

// StartValkey is [StartRedis] for the program that VALKEY_SERVER names.
func StartValkey(t testing.TB, settings ...string) *Redis {
	t.Helper()
	return startRedis(t, namedBy(t, "VALKEY_SERVER", "valkey-server 9"), settings)
}

func namedBy(t testing.TB, variable, program string) string {
	t.Helper()
	path := os.Getenv(variable)
	if path == "" {
		Missing(t, variable+" does not name a "+program)
	}
	return path
}

func startRedis(t testing.TB, path string, settings []string) *Redis {
	t.Helper()
	port := FreePort(t)
	args := []string{"--bind", "127.0.0.1", "--port", strconv.Itoa(port), "--dir", t.TempDir(), "--save", ""}
	r := &Redis{Addr: Loopback(port)}
	r.Process = Start(t, exec.Command(path, append(args, settings...)...))
	r.AwaitListening(t, r.Addr)
	return r
}

// Restart kills the server, if it still runs, and starts it again on its port.
func (r *Redis) Restart(t testing.TB) {
	t.Helper()
	r.Kill()
	r.Process = Start(t, exec.Command(r.Path, r.Args[1:]...))
	r.AwaitListening(t, r.Addr)
}
