package main

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"keyway/internal/testkit"
)

// asProgram makes the test binary run main, so that tests need no build.
const asProgram = "KEYWAY_TEST_RUN_BACKEND"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	testkit.RunMoreInParallel()
	os.Exit(m.Run())
}

func start(t *testing.T, args ...string) *testkit.Process {
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env, cmd.Dir = append(os.Environ(), asProgram+"=1"), t.TempDir()
	return testkit.Start(t, cmd)
}

// serve starts the program on a free port.
func serve(t *testing.T, args ...string) (*testkit.Process, *testkit.Conn) {
	port := testkit.FreePort(t)
	process := start(t, append(args, "--port", strconv.Itoa(port))...)
	process.AwaitListening(t, testkit.Loopback(port))
	return process, testkit.Dial(t, testkit.Loopback(port))
}

func expectExit(t *testing.T, process *testkit.Process, code int, fragment string) {
	t.Helper()
	if got := process.ExitCode(t); got != code || !strings.Contains(process.Output(), fragment) {
		t.Errorf("exit code %d, want %d with %q in the output", got, code, fragment)
	}
}

func TestFlagsOverrideTheFileAndSIGTERMExitsCleanly(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "redis.conf")
	if err := os.WriteFile(file, []byte("maxmemory 1mb\ntimeout 900\nsupervised systemd\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	process, c := serve(t, file, "--maxmemory", "2mb")
	c.Expect("*4\r\n$7\r\ntimeout\r\n$3\r\n900\r\n$9\r\nmaxmemory\r\n$7\r\n2097152\r\n", "CONFIG", "GET", "timeout", "maxmemory")
	process.Signal(syscall.SIGTERM)
	expectExit(t, process, 0, "supervised")
}

func TestShutdownExitsCleanly(t *testing.T) {
	t.Parallel()
	process, c := serve(t)
	c.Send("SHUTDOWN", "NOSAVE")
	c.ExpectClosed()
	expectExit(t, process, 0, "shutting down")
}

func TestAFailureToStartNamesTheFlagAtFault(t *testing.T) {
	t.Parallel()
	_, c := serve(t)
	busy := c.RemoteAddr().(*net.TCPAddr)
	expectExit(t, start(t, "--port", strconv.Itoa(busy.Port)), 1, "--port")
	expectExit(t, start(t, "--port", strconv.Itoa(testkit.FreePort(t)), "--metrics-addr", busy.String()), 1, "--metrics-addr")
	expectExit(t, start(t, "--maxmemory-policy", "lru"), 1, "--maxmemory-policy \"lru\": argument(s) must be one of")
	expectExit(t, start(t, "--instances", "0"), 1, "--instances")
}

func TestMemoryIsGivenBackAfterAFlush(t *testing.T) {
	t.Parallel()
	_, c := serve(t)
	residentBytes := func() int {
		_, rest, _ := strings.Cut(c.Do("INFO", "memory").String(), "used_memory_rss:")
		bytes, _ := strconv.Atoi(strings.Fields(rest)[0])
		return bytes
	}
	const keys, valueBytes = 200, 1 << 20
	for key := range keys {
		c.Do("SET", strconv.Itoa(key), strings.Repeat("x", valueBytes))
	}
	full := residentBytes()
	c.Do("FLUSHALL")
	testkit.Eventually(t, "the resident set to shrink", func() bool { return residentBytes() < full-keys*valueBytes/2 })
}

// twoFreePorts returns the first of two consecutive ports.
func twoFreePorts(t *testing.T) int {
	reserved := map[int]bool{}
	for {
		port := testkit.FreePort(t)
		if reserved[port] = true; reserved[port-1] {
			return port - 1
		}
		if reserved[port+1] {
			return port
		}
	}
}

func TestInstancesHaveTheirOwnTLSPorts(t *testing.T) {
	t.Parallel()
	first, dir, certificate := twoFreePorts(t), t.TempDir(), testkit.NewCertificate(t)
	flags := []string{"--port", "0", "--tls-port", strconv.Itoa(first), "--tls-cert-file", certificate.CertFile, "--tls-key-file", certificate.KeyFile}
	expectExit(t, start(t, flags...), 1, "needs a CA file")
	flags = append(flags, "--tls-auth-clients", "no")
	parent := start(t, append(flags, "--instances", "2", "--dir", dir)...)
	for port := first; port < first+2; port++ {
		parent.AwaitListening(t, testkit.Loopback(port))
		c := testkit.DialTLS(t, testkit.Loopback(port), certificate.Client)
		if got := c.Do("CONFIG", "GET", "dir").Elements[1].String(); got != filepath.Join(dir, strconv.Itoa(port)) {
			t.Errorf("the instance on port %d has the folder %s", port, got)
		}
	}
	expectExit(t, start(t, flags...), 1, "--tls-port")
}

func TestInstancesHaveTheirOwnPortsAndFoldersAndEndWithTheirParent(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		first, dir := twoFreePorts(t), t.TempDir()
		parent := start(t, "--instances", "2", "--port", strconv.Itoa(first), "--dir", dir)
		var clients []*testkit.Conn
		for port := first; port < first+2; port++ {
			parent.AwaitListening(t, testkit.Loopback(port))
			c := testkit.Dial(t, testkit.Loopback(port))
			c.Expect(":1\r\n", "INCR", "apart")
			if _, err := os.Stat(filepath.Join(dir, strconv.Itoa(port))); err != nil {
				t.Error(err)
			}
			clients = append(clients, c)
		}
		parent.Signal(signal)
		for _, c := range clients {
			c.ExpectClosed()
		}
		if signal == syscall.SIGTERM {
			expectExit(t, parent, 0, "")
		}
	}
}

func TestAnInstanceThatCannotSaveAtTheEndFailsItsParent(t *testing.T) {
	t.Parallel()
	first, dir := twoFreePorts(t), t.TempDir()
	parent := start(t, "--instances", "2", "--port", strconv.Itoa(first), "--dir", dir, "--save", "3600 1")
	for port := first; port < first+2; port++ {
		parent.AwaitListening(t, testkit.Loopback(port))
		testkit.Dial(t, testkit.Loopback(port)).Expect(":1\r\n", "INCR", "unsaved")
	}
	if err := os.Remove(filepath.Join(dir, strconv.Itoa(first+1))); err != nil {
		t.Fatal(err)
	}
	parent.Signal(syscall.SIGTERM)
	expectExit(t, parent, 1, "instance 2 of 2")
	if _, err := os.Stat(filepath.Join(dir, strconv.Itoa(first), "dump.rdb")); err != nil {
		t.Errorf("the other instance has not saved: %v", err)
	}
}

// A replica that does not answer makes the stop as slow as a large save would.
func TestAnInstanceIsGivenAllTheTimeThatItsStopTakes(t *testing.T) {
	t.Parallel()
	port := strconv.Itoa(twoFreePorts(t))
	parent := start(t, "--instances", "2", "--port", port, "--shutdown-timeout", "11")
	parent.AwaitListening(t, "127.0.0.1:"+port)
	replica, _ := serve(t, "--replicaof", "127.0.0.1 "+port)
	c := testkit.Dial(t, "127.0.0.1:"+port)
	c.Expect(":1\r\n", "INCR", "n")
	c.Expect(":1\r\n", "WAIT", "1", "0")
	replica.Signal(syscall.SIGSTOP)
	c.Expect("+OK\r\n", "SET", "more than the sockets hold", strings.Repeat("v", 32<<20))
	parent.Signal(syscall.SIGTERM)
	expectExit(t, parent, 0, "")
}
