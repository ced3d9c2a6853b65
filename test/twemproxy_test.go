package test

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

func twemproxyFile(listen, settings string, shards []*testkit.Redis) string {
	file := fmt.Sprintf("alpha:\n  listen: %s\n  redis: true\n%s  servers:\n", listen, settings)
	for i, shard := range shards {
		file += fmt.Sprintf("    - %s:%d", shard.Addr, i+1) + []string{"\n", " named\n", "\n"}[i]
	}
	return file
}

// startNutcracker returns the addresses of the real one's pool and stats.
func startNutcracker(t *testing.T, settings string, shards []*testkit.Redis) (address, stats string) {
	files := newKeyway(t)
	address, stats = files.address, files.adminAddr
	process := testkit.Start(t, exec.Command(testkit.Program(t, "nutcracker"),
		"-c", files.write("nutcracker.yml", twemproxyFile(address, settings, shards)), "-a", "127.0.0.1", "-s", portOf(stats),
		"-o", filepath.Join(files.dir, "log"), "-p", filepath.Join(files.dir, "pid")))
	process.AwaitListening(t, address)
	process.AwaitListening(t, stats)
	return address, stats
}

func TestKeywayAndTwemproxyServeOneLivePool(t *testing.T) {
	t.Parallel()
	for _, settings := range []string{"", "  distribution: modula\n  hash: murmur\n  hash_tag: \"[]\"\n  redis_db: 2\n  timeout: 5000\n  preconnect: true\n"} {
		_, shards := stockShards(t, 3)
		address, _ := startNutcracker(t, settings, shards)
		k := newKeyway(t)
		k.launch(k.command("--config", k.write("nutcracker.yml", twemproxyFile(k.address, settings, shards))))

		proxies := []*testkit.Conn{k.dial(), testkit.Dial(t, address)}
		for i := range 300 {
			key := fmt.Sprintf("clé[%d]%d", i/3, i)
			proxies[i%2].Expect(ok, "SET", key, "v")
			proxies[1-i%2].Expect("$1\r\nv\r\n", "GET", key)
		}
		if _, err := os.Stat(filepath.Join(k.dir, "keyway-data")); err == nil {
			t.Error("a twemproxy file left state behind")
		}
	}
}

func TestARandomPoolSpreadsOneKey(t *testing.T) {
	t.Parallel()
	_, shards := stockShards(t, 2)
	k := newKeyway(t)
	k.launch(k.command("--config", k.write("nutcracker.yml", twemproxyFile(k.address, "  distribution: random\n", shards))))
	c := k.dial()
	testkit.Eventually(t, "both shards have the key", func() bool { return c.Do("SET", "k", "v").Err() == nil && c.Do("DBSIZE").Int == 2 })
}

// readStats returns the document's numbers, and 0 for its texts, by path.
func readStats(t *testing.T, address string) map[string]int64 {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	document, _ := io.ReadAll(conn)
	fields := map[string]int64{}
	var walk func(path string, value json.RawMessage)
	walk = func(path string, value json.RawMessage) {
		if value[0] != '{' {
			fields[path], _ = strconv.ParseInt(string(value), 10, 64)
			return
		}
		var members map[string]json.RawMessage
		decode(t, string(value), &members)
		for name, member := range members {
			walk(path+"/"+name, member)
		}
	}
	walk("", document)
	return fields
}

func TestUnderTheNameNutcrackerItTakesTwemproxysFlagsAndSignals(t *testing.T) {
	t.Parallel()
	_, shards := stockShards(t, 2)
	_, realStats := startNutcracker(t, "", shards)
	k := newKeyway(t)
	alias, log, pidFile := filepath.Join(k.dir, "nutcracker"), filepath.Join(k.dir, "log"), filepath.Join(k.dir, "pid")
	if err := os.Symlink(program, alias); err != nil {
		t.Fatal(err)
	}
	flags := []string{
		"-c", k.write("n.yml", twemproxyFile(k.address, "  distribution: modula\n  hash: murmur\n", shards)), "-a", "127.0.0.1", "-s", portOf(k.adminAddr),
		"-i", "100", "-m", "512", "-v", "6", "-o", log, "--pid-file=" + pidFile,
	}
	expectIn(t, run(t, exec.Command(alias, append(flags, "-t")...)), "syntax is ok")
	expectIn(t, run(t, exec.Command(alias, "-D")), "nutcracker-0.5.0", "server_ejected_at")

	run(t, exec.Command(alias, append(flags, "-d")...))
	written, _ := os.ReadFile(pidFile)
	pid, err := strconv.Atoi(string(written))
	if err != nil {
		t.Fatal(err)
	}
	daemon, _ := os.FindProcess(pid)
	testkit.EndWithTest(t, pid)
	expectRefusal(t, k.command(append([]string{"nutcracker", "-d"}, flags...)...), "--stats-port")

	c := k.dial()
	keys := setKeys(c, 20)
	c.Expect(string(resp.AppendCommand(nil, keys...)), append([]string{"MGET"}, keys...)...)
	stats := readStats(t, k.adminAddr)
	if got, want := slices.Sorted(maps.Keys(stats)), slices.Sorted(maps.Keys(readStats(t, realStats))); !slices.Equal(got, want) {
		t.Errorf("the stats have the fields\n%s\nwant\n%s", got, want)
	}
	if responses := stats["/alpha/named/responses"] + stats["/alpha/"+shards[0].Addr+"/responses"]; responses != 22 || stats["/alpha/fragments"] != 2 {
		t.Errorf("wrong counts in %v", stats)
	}

	if err := os.Rename(log, log+".1"); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		signal syscall.Signal
		logged string
	}{{syscall.SIGHUP, "hangup"}, {syscall.SIGTTIN, "verbosity=7"}, {syscall.SIGUSR1, "user defined signal 1"}, {syscall.SIGINT, "stopping"}} {
		_ = daemon.Signal(step.signal)
		testkit.Eventually(t, "the new log file has "+step.logged, func() bool {
			content, _ := os.ReadFile(log)
			return strings.Contains(string(content), step.logged)
		})
	}
	testkit.Eventually(t, "the pid file is removed", func() bool {
		_, err := os.Stat(pidFile)
		return err != nil
	})
}

func TestAMemcachedPoolIsRefused(t *testing.T) {
	t.Parallel()
	k := newKeyway(t)
	file := k.write("n.yml", "cache:\n  listen: "+k.address+"\n  servers:\n    - 127.0.0.1:11211:1\n")
	expectRefusal(t, k.command("nutcracker", "-t", "-c", file), "n.yml", "cache", "memcached")
}

func TestTheErrorsThatEjectAServerAreTwemproxys(t *testing.T) {
	t.Parallel()
	const settings = "  auto_eject_hosts: true\n  server_failure_limit: 3\n  server_retry_timeout: 600000\n"
	for code, ejects := range map[string]bool{"LOADING": true, "BUSY": true, "OOM": true, "MISCONF": false, "READONLY": false, "BUSYKEY": false} {
		shards := []*testkit.Redis{{Addr: testkit.Answering(t, "-"+code+" as it says\r\n")}, {Addr: testkit.Answering(t, ok)}}
		address, _ := startNutcracker(t, settings, shards)
		k := newKeyway(t)
		k.launch(k.command("--config", k.write("nutcracker.yml", twemproxyFile(k.address, settings, shards))))
		for name, c := range map[string]*testkit.Conn{"twemproxy": testkit.Dial(t, address), "keyway": k.dial()} {
			failures := 0
			for i := range 200 {
				if c.Do("SET", fmt.Sprint(i, "key"), "v").Err() != nil {
					failures++
				}
			}
			if ejected := failures < 10; ejected != ejects || failures < 3 {
				t.Errorf("%s fails %d writes over a server that answers %s", name, failures, code)
			}
		}
	}
}
