package test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"keyway/internal/admin"
	"keyway/internal/resp"
	"keyway/internal/testkit"
)

// steadyClients count on their own keys, and take any error or gap for a failure.
type steadyClients struct {
	t       *testing.T
	stop    context.CancelFunc
	clients sync.WaitGroup
	rounds  [4]atomic.Int64
}

// startSteadyClients has a plain client, a deep pipeline, transactions, and one that connects for each command.
func startSteadyClients(t *testing.T, address string) *steadyClients {
	s := &steadyClients{t: t}
	ctx, stop := context.WithCancel(t.Context())
	s.stop = stop
	for i, kind := range []struct {
		batch                 int
		transacts, reconnects bool
	}{{batch: 1}, {batch: 300}, {batch: 1, transacts: true}, {batch: 1, reconnects: true}} {
		client := testkit.Dial(t, address).Client
		s.clients.Go(func() {
			defer func() { client.Close() }()
			for count := 0; ctx.Err() == nil; time.Sleep(time.Millisecond) {
				var err error
				if kind.reconnects {
					var next net.Conn
					if next, err = net.Dial("tcp", address); err == nil {
						client.Close()
						client = resp.NewClient(next)
					}
				}
				if err == nil {
					err = countOn(client, fmt.Sprint("steady:", i), count, kind.batch, kind.transacts)
				}
				if count += kind.batch; err != nil {
					t.Errorf("client %+v: %v", kind, err)
					stop()
				}
				s.rounds[i].Add(1)
			}
		})
	}
	t.Cleanup(s.clients.Wait)
	s.awaitProgress()
	return s
}

func countOn(client *resp.Client, key string, count, batch int, transacts bool) error {
	_ = client.SetDeadline(time.Now().Add(testkit.Patience)) // Do reports a closed connection.
	if transacts {
		var got []byte
		for _, words := range [][]string{{"WATCH", key}, {"MULTI"}, {"INCR", key}, {"EXEC"}} {
			reply, err := client.Do(words...)
			if got = reply.Raw; err != nil {
				return err
			}
		}
		if want := fmt.Sprintf("*1\r\n:%d\r\n", count+1); string(got) != want {
			return fmt.Errorf("got %q, want %q", got, want)
		}
		return nil
	}
	if _, err := client.Write([]byte(strings.Repeat(string(resp.AppendCommand(nil, "INCR", key)), batch))); err != nil {
		return err
	}
	for want := count + 1; want <= count+batch; want++ {
		if reply, err := client.Receive(); err != nil || reply.Int != int64(want) {
			return fmt.Errorf("got %q, want %d: %w", reply.Raw, want, err)
		}
	}
	return nil
}

func (s *steadyClients) awaitProgress() {
	s.t.Helper()
	for i := range s.rounds {
		goal := s.rounds[i].Load() + 20
		testkit.Eventually(s.t, "every client gets on", func() bool { return s.rounds[i].Load() >= goal || s.t.Failed() })
	}
}

func (s *steadyClients) finish() {
	s.awaitProgress()
	s.stop()
	s.clients.Wait()
}

func (k *keyway) upgrade() (upgraded admin.Upgraded) {
	k.t.Helper()
	decode(k.t, k.operate("upgrade", "--json"), &upgraded)
	return upgraded
}

// install puts a program at a path as a package manager does, by a rename.
func install(t *testing.T, path, script string) {
	if err := os.WriteFile(path+".new", []byte("#!/bin/sh\n"+script+"\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.Rename(path+".new", path); err != nil {
		t.Fatal(err)
	}
}

func TestAnUpgradeRefusesNoConnectionAndLeavesNoRequestUnanswered(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 2)
	k, socket := newKeyway(t), filepath.Join(testkit.SocketDir(t), "s")
	config := fmt.Sprintf("pools:\n- {listen: '%s', timeout: 30s, %s}\n- {name: other, listen: '%s', password: pw, shards: [{name: a, primary: '%s'}]}",
		k.address, setting, socket, testkit.StartRedis(t).Addr)
	installed := filepath.Join(k.dir, "keyway")
	if err := os.Symlink(program, installed); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(installed, "--admin", k.adminAddr, "--config", k.write("keyway.yaml", config))
	cmd.Dir = k.dir
	k.launch(cmd)
	k.operate("hotkeys", "mode", "detect", "--pool", "main")
	load := startSteadyClients(t, k.address)
	dressed, stranger, blocked, halfway, subscriber := testkit.Dial(t, socket), testkit.Dial(t, socket), k.dial(), k.dial(), k.dial()
	dressed.Do("HELLO", "3", "AUTH", "default", "pw", "SETNAME", "me")
	dressed.Expect(ok, "SELECT", "3")
	dressed.Expect(ok, "SET", "k", "three")
	blocked.SendRaw("BLPOP queue 0\r\nECHO behind\r\n")
	halfway.SendRaw("*2\r\n$4\r\nECHO\r\n$4\r\nha")
	subscriber.Do("SUBSCRIBE", "news")

	k.write("keyway.yaml", config+"\nloops: many")
	k.refuse([]string{"upgrade"}, "this process goes on", "loops")
	k.write("keyway.yaml", config)
	install(t, installed, "exit 3")
	k.refuse([]string{"upgrade"}, "this process goes on", "ended without a word")
	expectRefusal(t, k.command("--listen", testkit.FreeAddress(t), "--admin", "off"), "another keyway is using the data folder")

	k.write("keyway.yaml", strings.Replace(config, "password: pw", "password: pw, max_clients: 1", 1))
	install(t, installed, "echo the new release >&2; exec "+program+` "$@"`)
	first := k.upgrade()
	load.awaitProgress()
	subscriber.ExpectClosed()
	expectIn(t, k.Output(), "the new release")
	if err := syscall.Kill(first.PID, syscall.SIGUSR2); err != nil || first.PID == k.Process.Process.Pid || first.Clients < 7 {
		t.Fatalf("%+v: %v", first, err)
	}
	testkit.Eventually(t, "the second upgrade ends", func() bool { return strings.Count(k.Output(), "handed over") == 2 })
	load.finish()

	dressed.Expect(bulk("three"), "GET", "k")
	dressed.Expect("_\r\n", "GET", "none")
	dressed.Expect(bulk("me"), "CLIENT", "GETNAME")
	stranger.ExpectError([]string{"GET", "k"}, "NOAUTH")
	testkit.Dial(t, socket).ExpectReplies("-ERR max number of clients reached\r\n")
	halfway.SendRaw("lf\r\n")
	halfway.ExpectReplies(bulk("half"))
	k.dial().Expect(":1\r\n", "RPUSH", "queue", "job")
	blocked.ExpectReplies(string(resp.AppendCommand(nil, "queue", "job")), bulk("behind"))
	expectIn(t, k.operate("hotkeys", "--pool", "main"), "detect")
	k.operate("hotkeys", "mode", "off", "--pool", "main")
	expectRefusal(t, k.command("--listen", testkit.FreeAddress(t), "--admin", "off"), "another keyway is using the data folder")
}

func TestAFleetsControllerIsUpgradedAndThenMovesKeys(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 2)
	f := startFleet(t, 2, "timeout: 30s, "+setting)
	k := f.proxies[0]
	load := startSteadyClients(t, k.address)
	k.upgrade()
	load.finish()
	testkit.Eventually(t, "the old process has left", func() bool { return len(k.pool().Proxies) == 2 })
	expectIn(t, k.operate("shard", "add", "c", testkit.StartRedis(t).Addr), "done")
}

func TestAProxyThatIsStoppedDuringItsUpgradeLeavesNoSuccessor(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 1)
	k := newKeyway(t)
	installed := filepath.Join(k.dir, "keyway")
	if err := os.Symlink(program, installed); err != nil {
		t.Fatal(err)
	}
	cmd := k.serveCommand(k.poolFlags(setting)...)
	cmd.Args[0] = installed
	k.launch(cmd)
	install(t, installed, "echo starting slowly >&2; exec sleep 600")
	testkit.Start(t, k.command("upgrade", "--admin", k.adminAddr))
	k.awaitLog("starting slowly")
	k.Signal(syscall.SIGTERM)
	if code := k.ExitCode(t); code != 0 { // That waits for all who share its output.
		t.Errorf("it exits with %d", code)
	}
}

func TestAStartThatFailsStoresNoPlacement(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 2)
	k, etcd := newKeyway(t), testkit.StartEtcd(t, "http")
	config := func(pool string) string {
		return k.write("keyway.yaml", fmt.Sprintf("etcd: [%q]\npools: [{%s}]", etcd.Addr, pool))
	}
	expectRefusal(t, k.serveCommand("--listen", etcd.Addr, "--config", config("strategy: jump, "+setting)), "address already in use")
	k.start("--config", config(setting))
}

func TestAnUpgradeWithEmbeddedShardsAsksForARestart(t *testing.T) {
	t.Parallel()
	k := startKeyway(t, "embedded: 1")
	k.refuse([]string{"upgrade"}, "needs a restart")
	k.dial().Expect(ok, "SET", "k", "v")
}
