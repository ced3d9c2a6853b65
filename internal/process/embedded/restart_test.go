package embedded_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"keyway/conf"
	"keyway/internal/eventloop"
	"keyway/internal/process/embedded"
	"keyway/internal/testkit"
)

const (
	asProxy   = "as-proxy"
	readyLine = "ready at "
)

// playProxy runs one shard until the process is killed.
func playProxy(dataDir string) {
	shards := embedded.New(dataDir, eventloop.Auto, slog.Default())
	addresses, err := shards.Keep(conf.Pool{Name: "main"}, []string{"a"})
	if err == nil {
		err = shards.AwaitReady(context.Background())
	}
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(readyLine + addresses["a"].Addr)
	select {}
}

func startProxy(t *testing.T, dataDir string) *testkit.Process {
	return testkit.Start(t, exec.Command(os.Args[0], asProxy, dataDir))
}

// awaitLine returns what follows text in the line that has it.
func awaitLine(t *testing.T, proxy *testkit.Process, text string) (rest string) {
	t.Helper()
	testkit.Eventually(t, "the proxy to say "+text, func() (isWhole bool) {
		if strings.Contains(proxy.Output(), "cannot start") {
			t.Fatal("the proxy has given up")
		}
		_, rest, _ = strings.Cut(proxy.Output(), text)
		rest, _, isWhole = strings.Cut(rest, "\n")
		return isWhole
	})
	return rest
}

func TestAStartRightAfterAKillWaitsForTheOldShardAndFindsItsWrites(t *testing.T) {
	t.Parallel()
	dataDir := t.TempDir()
	killed := startProxy(t, dataDir)
	old := testkit.Dial(t, awaitLine(t, killed, readyLine))
	old.Expect("+OK\r\n", "SET", "k", "v")

	// MIGRATE holds a store up until its target answers or hangs up.
	target, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer target.Close()
	old.Send("MIGRATE", "127.0.0.1", strconv.Itoa(target.Addr().(*net.TCPAddr).Port), "k", "0", "60000")
	migration, err := target.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer migration.Close()
	killed.Signal(syscall.SIGKILL)

	proxy := startProxy(t, dataDir)
	awaitLine(t, proxy, "waiting for an earlier run")
	migration.Close()
	c := testkit.Dial(t, awaitLine(t, proxy, readyLine))
	c.Expect("$1\r\nv\r\n", "GET", "k")
	c.Expect("*2\r\n$4\r\nsave\r\n$0\r\n\r\n", "CONFIG", "GET", "save")
	proxy.Signal(syscall.SIGKILL)
	c.ExpectClosed()
}
