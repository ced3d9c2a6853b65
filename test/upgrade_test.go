package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"keyway/internal/control/admin"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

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
	k.awaitLog("the new release")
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
	testkit.Start(t, k.operator("upgrade"))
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
