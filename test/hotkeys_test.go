package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"keyway/hotkey"
	"keyway/internal/control/admin"
	"keyway/internal/control/survey"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

func (k *keyway) hotKeys(args ...string) (report admin.HotKeys) {
	k.t.Helper()
	decode(k.t, k.operate(slices.Concat([]string{"hotkeys"}, args, []string{"--json"})...), &report)
	return report
}

func TestAnOperatorSeesAndSteersHotKeys(t *testing.T) {
	t.Parallel()
	const name, shown = "star\x1b[2J\xff", `star\x1b[2J\xff`
	k := startKeyway(t, "")
	c := k.dial()
	c.Expect("+OK\r\n", "SET", name, "v")
	c.Expect("+OK\r\n", "SET", "quiet", "v")
	readHard := func() {
		c.SendRaw(strings.Repeat(string(resp.AppendCommand(nil, "GET", name)), 1000))
		c.ExpectReplies(slices.Repeat([]string{"$1\r\nv\r\n"}, 1000)...)
	}
	testkit.Eventually(t, "the key is split", func() bool {
		readHard()
		hot := k.hotKeys().Hot
		return len(hot) == 1 && hot[0].Name == name && hot[0].Copies == 4
	})
	expectIn(t, k.operate("hotkeys"), "mode split", shown, "127.0.0.1 (100%)", "split, 4 copies")
	var keys int64
	for _, shard := range k.pool().Shards {
		keys += shard.Keys
	}
	expectEqual(t, keys, 2)
	_, metrics := k.get("/metrics")
	expectIn(t, metrics, `keyway_hot_keys{pool="main",treatment="split"} 1`, `key="star\\x1b[2J\\xff"`)
	k.awaitLog("a key has turned hot")
	expectIn(t, run(t, k.redisTool("redis-cli", "--hotkeys")), "hot key found with counter", shown)

	expectIn(t, k.operate("hotkeys", "pin", "--escaped", `launch\x00`), `launch\x00`, "pin")
	k.operate("hotkeys", "mode", "cache")
	k.Kill()
	k.start()
	testkit.Eventually(t, "the switches have outlasted the restart", func() bool {
		hot := k.hotKeys().Hot
		return len(hot) == 1 && hot[0].Name == "launch\x00" && hot[0].Treatment == hotkey.Cached
	})
	if report := k.hotKeys("mode", "config"); report.Mode != hotkey.Split {
		t.Errorf("the mode is %v", report.Mode)
	}
	if report := k.hotKeys("unpin", "--escaped", `launch\x00`); len(report.Hot) > 0 {
		t.Errorf("still listed: %+v", report.Hot)
	}
	expectRefusal(t, k.operator("hotkeys", "unpin", "other"), "is not pinned")
	expectRefusal(t, k.operator("hotkeys", "mode", "hot"), "off, detect, split, cache")
}

func TestWarmPreloadsAndBigkeysFinds(t *testing.T) {
	t.Parallel()
	k := startKeyway(t, `protect: [{prefix: "page:", ttl_jitter: 50%}]`)
	var file strings.Builder
	file.WriteString("\uFEFF# it's a comment\r\n\r\nSET \"two words\" \"a\\x00b\"\r\n")
	file.Write(resp.AppendCommand(nil, "SET", "blob", strings.Repeat("\xff\r\n", 100_000)))
	for i := range 10_001 {
		fmt.Fprintf(&file, "RPUSH queue %d\nSET page:%[1]d v EX 1000\n", i)
	}
	file.WriteString("SELECT 2\nSET last v")
	expectIn(t, k.operate("warm", k.write("data.txt", file.String())), "20006 commands answered", "0 errors")
	c := k.dial()
	c.Expect("$3\r\na\x00b\r\n", "GET", "two words")
	c.Expect(":10004\r\n", "DBSIZE")
	if !slices.ContainsFunc([]string{"page:1", "page:2", "page:3", "page:4"}, func(key string) bool { return c.Do("TTL", key).Int > 1000 }) {
		t.Error("no expiry was jittered")
	}

	var scan survey.BigScan
	decode(t, k.operate("bigkeys", "--json"), &scan)
	if scan.Scanned < 10_005 || len(scan.Keys) != 2 || scan.Keys[0].Name != "blob" || scan.Keys[1].Members != 10_001 || scan.Keys[1].Type != "list" {
		t.Errorf("the scan gave %+v", scan)
	}

	for content, fault := range map[string]string{
		"SET never v\nSET k \"open\n":        "line 2: Protocol error: unbalanced quotes",
		"SET never v\n\nSETT k v\n":          "line 3: \"ERR unknown command 'SETT'",
		"SET never v\n*3\r\n$3\r\nSET\r\n$1": "line 2: the file ends inside a command",
		"SET never v\nFLUSHALL\n":            "line 2: FLUSHALL has no place",
		"MULTI\nSET never v\n":               "has no EXEC",
	} {
		expectRefusal(t, k.operator("warm", k.write("bad.txt", content)), fault, "nothing was sent")
	}
	c.Expect(":0\r\n", "EXISTS", "never")
	expectRefusal(t, k.operator("warm", k.write("wrong.txt", "SET k v\nINCR queue\n")), "line 2: WRONGTYPE", "1 of the commands failed")
}
