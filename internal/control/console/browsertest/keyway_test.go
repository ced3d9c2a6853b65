package browsertest

import (
	"fmt"
	"log"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"

	"keyway/internal/control/admin"
	"keyway/internal/testkit"
)

// token has letters that a header cannot carry as they are.
const token = "the-console-tests-clé-ключ"

// build returns the path of the program, which the first call builds.
var build func() (string, error)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "keyway-console-")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	build = sync.OnceValues(func() (string, error) {
		program := filepath.Join(dir, "keyway")
		if output, err := exec.Command("go", "build", "-ldflags=-w", "-o", program, "keyway/cmd/proxy").CombinedOutput(); err != nil {
			return "", fmt.Errorf("%w\n%s", err, output)
		}
		return program, nil
	})
	m.Run()
}

// keyway is a proxy. main is the address of its first pool, and replica one of its shards' replicas.
type keyway struct {
	*testkit.Process
	dir     string
	admin   admin.Client
	main    string
	replica *testkit.Redis
}

func newKeyway(t *testing.T) *keyway {
	testkit.DependOnSources(t, "../../../..")
	return &keyway{dir: t.TempDir(), admin: admin.Client{Address: testkit.FreeAddress(t), Token: token}, main: testkit.FreeAddress(t)}
}

func (k *keyway) serve(t *testing.T, config string) {
	program, err := build()
	if err == nil {
		err = os.WriteFile(filepath.Join(k.dir, "keyway.yaml"), []byte(config), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(program, "--config", "keyway.yaml", "--admin", k.admin.Address, "--loops", "1")
	cmd.Dir, cmd.Env = k.dir, append(os.Environ(), "KEYWAY_ADMIN_TOKEN="+token)
	k.Process = testkit.Start(t, cmd)
	k.AwaitListening(t, k.main)
	k.AwaitListening(t, k.admin.Address)
}

func (k *keyway) url(path string) string { return "http://" + k.admin.Address + path }

// show opens the console on a pool, which must not be the one that the tab shows already.
func (k *keyway) show(p page, pool string) {
	p.t.Helper()
	p.do(chromedp.Navigate(k.url("/?pool=" + pool + "#token=" + url.QueryEscape(token))))
	p.await("#about", "epoch")
}

func (k *keyway) status(t *testing.T, pool string) admin.PoolStatus {
	status, err := k.admin.Status(t.Context(), pool)
	if err != nil {
		t.Fatal(err)
	}
	return status.Pools[0]
}

type step struct {
	name string
	run  func(*testing.T, page, *keyway)
}

// runSteps stops at the first that fails. Steps share a browser and a proxy, and build on each other.
func runSteps(t *testing.T, tab page, k *keyway, steps []step) {
	for _, step := range steps {
		if !t.Run(step.name, func(t *testing.T) { step.run(t, tab.in(t), k) }) {
			return
		}
	}
}
