package embedded_test

import (
	"context"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"keyway/conf"
	"keyway/internal/eventloop"
	"keyway/internal/process/embedded"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

const password = "hunter2"

func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == asProxy {
		playProxy(os.Args[2])
	}
	if len(os.Args) < 2 || os.Args[1] != embedded.Subcommand {
		os.Exit(m.Run())
	}
	if err := embedded.Serve(context.Background(), os.Stdin); err != nil {
		slog.Error("the shard has failed", "error", err)
		os.Exit(1)
	}
}

// pool is the running shards of one pool.
type pool struct {
	*embedded.Shards
	t            *testing.T
	dataDir, log string
}

func newPool(t *testing.T) pool {
	p := pool{t: t, dataDir: t.TempDir(), log: filepath.Join(t.TempDir(), "log")}
	log, err := os.Create(p.log)
	p.must(err)
	p.Shards = embedded.New(p.dataDir, eventloop.Poller, slog.New(slog.NewTextHandler(log, nil)))
	t.Cleanup(func() { p.Stop(); log.Close() })
	return p
}

func (p pool) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

// keepOnly returns the socket of the pool's one shard, once that is ready.
func (p pool) keepOnly(name string) string {
	addresses, err := p.Keep(conf.Pool{Name: "main", ShardPassword: password}, []string{name})
	p.must(err)
	p.must(p.AwaitReady(p.t.Context()))
	return addresses[name].Addr
}

func (p pool) connect(socket string) (c *testkit.Conn, pid int) {
	c = testkit.Dial(p.t, socket)
	c.ExpectError([]string{"DBSIZE"}, "NOAUTH")
	c.Expect("+OK\r\n", "AUTH", password)
	pid, err := strconv.Atoi(resp.InfoFields(c.Do("INFO", "server").String())["process_id"])
	p.must(err)
	return c, pid
}

func (p pool) expectPrivate(root string) {
	p.t.Helper()
	p.must(filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			p.t.Errorf("%s has the mode %v", path, info.Mode())
		}
		return err
	}))
}

func TestOtherUsersHaveNoWayToAShard(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0))
	p := newPool(t)
	socket := p.keepOnly("a")
	c, pid := p.connect(socket)
	c.Expect("+OK\r\n", "SET", "k", "v")
	c.Expect("+OK\r\n", "SAVE")
	p.expectPrivate(filepath.Dir(socket))
	p.expectPrivate(filepath.Join(p.dataDir, "shards"))
	for name, off := range map[string]string{"port": "0", "tls-port": "0", "metrics-addr": ""} {
		c.ExpectError([]string{"CONFIG", "SET", name, "1"}, "immutable")
		if got := c.Do("CONFIG", "GET", name).Elements[1].String(); got != off {
			t.Errorf("%s is %q", name, got)
		}
	}
	listed, err := exec.Command("ps", "-ww", "-o", "args=", "-p", strconv.Itoa(pid)).Output()
	if p.must(err); !strings.HasSuffix(string(listed), " "+embedded.Subcommand+"\n") || strings.Contains(string(listed), password) {
		t.Errorf("the command line is %q", listed)
	}
}

func TestAShardRestartsOnlyInAPrivateFolder(t *testing.T) {
	p := newPool(t)
	socket := p.keepOnly("a")
	_, pid := p.connect(socket)
	folder := filepath.Dir(socket)
	p.must(os.RemoveAll(folder))
	p.must(os.Mkdir(folder, 0o700))
	p.must(os.Chmod(folder, 0o777))
	p.must(syscall.Kill(pid, syscall.SIGKILL))
	testkit.Eventually(t, "the folder is refused", func() bool {
		log, _ := os.ReadFile(p.log)
		return strings.Contains(string(log), "no longer a private folder")
	})
	p.must(os.Remove(folder)) // It is empty.
	testkit.Eventually(t, "the shard is back", func() bool {
		c, err := resp.Dial(t.Context(), "unix", socket)
		return err == nil && c.Close() == nil
	})
	p.connect(socket)
	p.expectPrivate(folder)
}

func TestAShardStartsAfterTheLastOneHasGoneAndLeavesNoFolder(t *testing.T) {
	p := newPool(t)
	first := p.keepOnly("a")
	_, err := p.Keep(conf.Pool{Name: "main"}, nil)
	p.must(err)
	second := p.keepOnly("b")
	p.Stop()
	for _, socket := range []string{first, second} {
		if _, err := os.Stat(filepath.Dir(socket)); err == nil {
			t.Errorf("the folder of %s is left", socket)
		}
	}
}

func TestAShardThatIsSlowToEndDelaysNoOtherPool(t *testing.T) {
	p := newPool(t)
	socket := p.keepOnly("a")
	_, pid := p.connect(socket)
	p.must(syscall.Kill(pid, syscall.SIGSTOP))
	testkit.AwaitStopped(pid)
	replaced := make(chan error)
	go func() {
		_, err := p.Keep(conf.Pool{Name: "main"}, []string{"b"})
		replaced <- err
	}()
	testkit.Eventually(t, "its successor starts", func() bool {
		_, err := os.Stat(filepath.Join(p.dataDir, "shards", "main@b"))
		return err == nil
	})
	_, err := p.Keep(conf.Pool{Name: "other"}, nil)
	p.must(err)
	if err := syscall.Kill(pid, syscall.SIGCONT); err != nil {
		t.Errorf("the other pool has waited for the shard's end: %v", err)
	}
	p.must(<-replaced)
}

func TestAShardThatIsLetGoBeforeItIsReadyIsNotAwaited(t *testing.T) {
	p := newPool(t)
	_, err := p.Keep(conf.Pool{Name: "main"}, []string{"a"})
	p.must(err)
	p.Stop()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	p.must(p.AwaitReady(ctx))
}

func TestAShardRunsOnTheProxysDriver(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	c, _ := p.connect(p.keepOnly("a"))
	c.Expect("*2\r\n$9\r\nio-driver\r\n$6\r\npoller\r\n", "CONFIG", "GET", "io-driver")
}
