package backend_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

// twins is a connection to Redis and one to the store.
type twins struct {
	t            *testing.T
	redis, store *testkit.Conn
}

func startTwins(t *testing.T, protocol string) twins {
	t.Helper()
	both := twins{t, testkit.Dial(t, testkit.StartRedis(t).Addr), testkit.Dial(t, storetest.Start(t))}
	both.redis.Do("HELLO", protocol)
	both.store.Do("HELLO", protocol)
	return both
}

func inBothProtocols(t *testing.T, test func(twins)) {
	for _, protocol := range []string{"2", "3"} {
		t.Run("RESP"+protocol, func(t *testing.T) { test(startTwins(t, protocol)) })
	}
}

// agree sends a command to both, and checks that the replies are the same bytes.
func (both twins) agree(args ...string) {
	both.t.Helper()
	both.send(args...)
	both.agreeOnReply(args)
}

func (both twins) send(args ...string) {
	both.redis.Send(args...)
	both.store.Send(args...)
}

func (both twins) dialAgain() twins {
	return twins{both.t, testkit.Dial(both.t, both.redis.RemoteAddr().String()), testkit.Dial(both.t, both.store.RemoteAddr().String())}
}

func (both twins) agreeOnReply(args []string) {
	both.t.Helper()
	want, got := both.redis.Receive(), both.store.Receive()
	if !bytes.Equal(want.Raw, got.Raw) {
		from := 0
		for from+200 < min(len(want.Raw), len(got.Raw)) && bytes.Equal(want.Raw[from:from+200], got.Raw[from:from+200]) {
			from += 100
		}
		both.t.Errorf("%.300s\nRedis: %.400q\nstore: %.400q", strings.Replace(strings.Join(args, " "), scriptHelpers, "", 1), want.Raw[from:], got.Raw[from:])
	}
}

// scriptsIn reads a file with one script on each line, in which ¶ ends a line.
func scriptsIn(t *testing.T, path string) (scripts []string) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(text)) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "-- ") {
			scripts = append(scripts, strings.ReplaceAll(line, "¶", "\n"))
		}
	}
	return scripts
}

// scriptHelpers lets one script show many values, or errors, with their types.
const scriptHelpers = `local function show(...) local t = {} for i = 1, select('#', ...) do ` +
	`local v = select(i, ...) t[i] = type(v) == 'string' and '"' .. v or type(v) == 'table' and 'table' or tostring(v) end return t end ` +
	`local function each(f, ...) local t = {} for i = 1, select('#', ...) do t[i] = show(pcall(f, (select(i, ...)))) end return t end `

func TestScriptsAnswerAsInRedis(t *testing.T) {
	t.Parallel()
	paths, err := filepath.Glob("testdata/scripts/*.lua")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scripts: %v", err)
	}
	inBothProtocols(t, func(both twins) {
		for _, path := range paths {
			for _, script := range scriptsIn(both.t, path) {
				if strings.Contains(script, "show(") || strings.Contains(script, "each(") {
					script = scriptHelpers + script
				}
				both.agree("EVAL", script, "2", "k1", "k2", "10", "two", "", "3.5")
				both.agree("FLUSHALL")
			}
		}
	})
}
