package test

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"keyway/internal/control/admin"
	"keyway/internal/testkit"
)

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

// operator is a subcommand that is aimed at the proxy.
func (k *keyway) operator(args ...string) *exec.Cmd {
	return k.command(append(args, "--admin", k.adminAddr)...)
}

// operate runs a subcommand against the proxy.
func (k *keyway) operate(args ...string) string {
	k.t.Helper()
	return run(k.t, k.operator(args...))
}

func (k *keyway) refuse(args []string, fragments ...string) {
	k.t.Helper()
	expectRefusal(k.t, k.operator(args...), fragments...)
}

func (k *keyway) admin() admin.Client { return admin.Client{Address: k.adminAddr} }

func (k *keyway) status() (status admin.Status) {
	k.t.Helper()
	decode(k.t, k.operate("status", "--json"), &status)
	return status
}

func (k *keyway) pool() admin.PoolStatus {
	k.t.Helper()
	status, err := k.admin().Status(k.t.Context(), "")
	if err != nil {
		k.t.Fatal(err)
	}
	return status.Pools[0]
}

func (k *keyway) get(path string) (status int, body string) {
	k.t.Helper()
	status, body, err := k.tryGet(path)
	must(k.t, err)
	return status, body
}

func (k *keyway) tryGet(path string) (status int, body string, err error) {
	response, err := http.Get("http://" + k.adminAddr + path)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return response.StatusCode, string(content), err
}

// awaitLog waits, since a line comes through a pipe and may arrive after what it tells of has been seen.
func (k *keyway) awaitLog(fragments ...string) {
	k.t.Helper()
	for _, fragment := range fragments {
		testkit.Eventually(k.t, "the log says "+fragment, func() bool { return strings.Contains(k.Output(), fragment) })
	}
}
