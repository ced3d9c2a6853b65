// Package test runs the keyway program as its users do: as a process, with real
// clients.
package test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"keyway/internal/admin"
	"keyway/internal/testkit"
)

const ok = "+OK\r\n"

// The binaries keyway and keyway-backend, built once.
var program, storeProgram string

var sourcesListed sync.Once

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "keyway-test-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	program, storeProgram = filepath.Join(dir, "keyway"), filepath.Join(dir, "keyway-backend")
	for path, source := range map[string]string{program: "keyway/cmd/proxy", storeProgram: "keyway/cmd/backend"} {
		if output, err := exec.Command("go", "build", "-ldflags=-w", "-o", path, source).CombinedOutput(); err != nil {
			panic(fmt.Sprintf("%v\n%s", err, output))
		}
	}
	testkit.RunMoreInParallel()
	m.Run()
}

// keyway is a proxy process and its folder.
type keyway struct {
	*testkit.Process
	t                  *testing.T
	dir                string
	address, adminAddr string
}

// newKeyway reserves a folder and ports.
func newKeyway(t *testing.T) *keyway {
	sourcesListed.Do(func() { testkit.DependOnSources(t, "..") })
	return &keyway{t: t, dir: t.TempDir(), address: testkit.FreeAddress(t), adminAddr: testkit.FreeAddress(t)}
}

// startKeyway serves one pool with these settings, or none, which means embedded shards.
func startKeyway(t *testing.T, pool string) *keyway {
	k := newKeyway(t)
	k.start(k.poolFlags(pool)...)
	return k
}

func (k *keyway) poolFlags(pool string) []string {
	if pool == "" {
		return nil
	}
	return []string{"--config", k.write("keyway.yaml", "pools:\n  - {"+pool+"}\n")}
}

func (k *keyway) write(name, content string) (path string) {
	path = filepath.Join(k.dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		k.t.Fatal(err)
	}
	return path
}

func (k *keyway) command(args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = k.dir
	return cmd
}

func (k *keyway) serveCommand(flags ...string) *exec.Cmd {
	return k.command(append([]string{"--listen", k.address, "--admin", k.adminAddr}, flags...)...)
}

func (k *keyway) start(flags ...string) { k.launch(k.serveCommand(flags...)) }

func (k *keyway) launch(cmd *exec.Cmd) {
	k.Process = testkit.Start(k.t, cmd)
	k.AwaitListening(k.t, k.address)
}

func (k *keyway) dial() *testkit.Conn { return testkit.Dial(k.t, k.address) }

func (k *keyway) port() string { return portOf(k.address) }

func portOf(address string) string { return address[strings.LastIndexByte(address, ':')+1:] }

// operate runs a subcommand against the proxy.
func (k *keyway) operate(args ...string) string {
	k.t.Helper()
	return run(k.t, k.command(append(args, "--admin", k.adminAddr)...))
}

func (k *keyway) status() (status admin.Status) {
	k.t.Helper()
	decode(k.t, k.operate("status", "--json"), &status)
	return status
}

func decode[Target any](t *testing.T, text string, target *Target) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), target); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
}

func (k *keyway) get(path string) (status int, body string) {
	k.t.Helper()
	response, err := http.Get("http://" + k.adminAddr + path)
	if err != nil {
		k.t.Fatal(err)
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	if err != nil {
		k.t.Fatal(err)
	}
	return response.StatusCode, string(content)
}

// run returns the output of a program that must succeed.
func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	process := testkit.Start(t, cmd)
	if code := process.ExitCode(t); code != 0 {
		t.Fatalf("%s exited with %d", cmd, code)
	}
	return process.Output()
}

// expectRefusal checks that a program fails and says why.
func expectRefusal(t *testing.T, cmd *exec.Cmd, fragments ...string) {
	t.Helper()
	process := testkit.Start(t, cmd)
	if code := process.ExitCode(t); code != 1 {
		t.Fatalf("%s exited with %d, want 1", cmd, code)
	}
	expectIn(t, process.Output(), fragments...)
}

func expectIn(t *testing.T, text string, fragments ...string) {
	t.Helper()
	for _, fragment := range fragments {
		if !strings.Contains(text, fragment) {
			t.Errorf("no %q in:\n%s", fragment, text)
		}
	}
}

// stockShards starts redis-servers named a, b, ..., and returns their setting.
func stockShards(t *testing.T, count int) (setting string, shards []*testkit.Redis) {
	var entries []string
	for i := range count {
		shards = append(shards, testkit.StartRedis(t))
		entries = append(entries, fmt.Sprintf("{name: %c, primary: %q}", 'a'+i, shards[i].Addr))
	}
	return "shards: [" + strings.Join(entries, ", ") + "]", shards
}

// overBothKinds runs a test with the setting for embedded shards, and for stock Redis.
func overBothKinds(t *testing.T, count int, test func(t *testing.T, shards string)) {
	t.Run("embedded", func(t *testing.T) { test(t, fmt.Sprint("embedded: ", count)) })
	t.Run("stock", func(t *testing.T) {
		setting, _ := stockShards(t, count)
		test(t, setting)
	})
}

func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	t.Cleanup(cancel)
	return ctx
}
