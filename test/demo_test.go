package test

import (
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"keyway/internal/testkit"
)

// demoCommand also returns the demo's folder for temporary files.
func (k *keyway) demoCommand(flags ...string) (*exec.Cmd, string) {
	cmd, temporary := k.command(append([]string{"demo", "--listen", k.address, "--admin", k.adminAddr}, flags...)...), testkit.SocketDir(k.t)
	cmd.Env = append(os.Environ(), "TMPDIR="+temporary)
	return cmd, temporary
}

func expectEmptyFolders(t *testing.T, dirs ...string) {
	t.Helper()
	for _, dir := range dirs {
		if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
			t.Errorf("%s holds %v (%v)", dir, left, err)
		}
	}
}

func TestTheDemoTellsItsStoryAndLeavesNothing(t *testing.T) {
	t.Parallel()
	testkit.Busy(t)
	k := newKeyway(t)
	cmd, temporary := k.demoCommand("--duration", "1s")
	cmd.Env = append(cmd.Env, "KEYWAY_CONFIG=real.yaml", "KEYWAY_DATA_DIR=real-data", "KEYWAY_PASSWORD=secret", "KEYWAY_ADMIN_TOKEN=a-token-of-some-length")
	demo := testkit.Start(t, cmd)
	// A skew must last half a minute, which leaves too little of one wait for the rest of the story.
	story := []string{"http://" + k.adminAddr, "has turned hot", "is split into a copy on each shard", "is a hot counter",
		`treatment is "combined"`, "shard-4 has taken", "Keyway advises a move", "The skew is evened out"}
	for _, news := range story {
		testkit.Eventually(t, "the demo says "+news, func() bool { return demo.Exited() || strings.Contains(demo.Output(), news) })
	}
	expectEqual(t, demo.ExitCode(t), 0)
	expectIn(t, demo.Output(), story...)
	expectEmptyFolders(t, temporary, k.dir)
}

func TestTheDemoStopsOnCtrlC(t *testing.T) {
	t.Parallel()
	k := newKeyway(t)
	cmd, temporary := k.demoCommand()
	k.launch(cmd)
	testkit.Eventually(t, "there is traffic", func() bool { return strings.Contains(k.Output(), "Steady traffic") })
	if status, page := k.get("/"); status != http.StatusOK || !strings.Contains(page, "<title>Keyway") {
		t.Errorf("the console answers %d: %s", status, page)
	}
	second, secondTemporary := k.demoCommand()
	expectRefusal(t, second, "choose another address with --admin")

	k.Signal(syscall.SIGINT)
	if code := k.ExitCode(t); code != 0 {
		t.Errorf("it exited with %d", code)
	}
	expectEmptyFolders(t, temporary, secondTemporary, k.dir)
}
