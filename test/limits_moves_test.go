package test

import (
	"crypto/rand"
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	"keyway/internal/testkit"
)

func TestTheLimitsOfMovesLetAHugeStreamThrough(t *testing.T) {
	if os.Getenv("KEYWAY_LIMITS") != "all" {
		t.Skip("make limits tries it")
	}
	const maxProxyMB, pending = 150, "100000"
	for _, megabytes := range []int{400, 540} {
		for name, start := range map[string]serverKind{"Redis": startQuickRedis, "store": startStore} {
			t.Run(fmt.Sprint(megabytes, " MB on ", name), func(t *testing.T) {
				servers := []*testkit.Redis{start(t, "--save", ""), start(t, "--save", "")}
				testkit.Dial(t, servers[0].Addr).Do("CONFIG", "SET", "rdbcompression", "no") // The store never compresses.
				k := startKeyway(t, fmt.Sprintf("shards: [{name: a, primary: %q}, {name: b, primary: %q}]", servers[0].Addr, servers[1].Addr))
				c, key := k.dial(), "stream"
				for i := 0; keysOn(t, servers[0].Addr) == 0; i++ {
					c.Do("DEL", key)
					key = "stream" + strconv.Itoa(i)
					c.Expect(ok, "XGROUP", "CREATE", key, "g", "0", "MKSTREAM")
				}
				for range megabytes {
					c.Do("EVAL", "for i = 1, 1024 do redis.call('XADD', KEYS[1], '*', 'f', ARGV[1]:rep(40):sub(-1024)) end", "1", key, rand.Text())
				}
				c.Do("XREADGROUP", "GROUP", "g", "ann", "COUNT", pending, "STREAMS", key, ">")
				state := func() (text string) {
					for _, name := range []string{"length", "last-generated-id", "entries-added", "first-entry", "last-entry"} {
						value, _ := c.Do("XINFO", "STREAM", key).Field(name)
						text += string(value.Raw)
					}
					return text + string(c.Do("XINFO", "GROUPS", key).Raw) + string(c.Do("XPENDING", key, "g").Raw)
				}
				before, proxyBeforeMB := state(), memoryMB(k.Process, "VmRSS")
				if err := os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", k.Process.Process.Pid), []byte("5"), 0); err != nil { // This resets VmHWM.
					t.Fatal(err)
				}

				moving := testkit.Start(t, k.operator("shard", "remove", "a"))
				var longest time.Duration
				for bystander := k.dial(); !moving.Exited(); time.Sleep(time.Millisecond) {
					began := time.Now()
					bystander.Expect(":0\r\n", "EXISTS", "a", "b", "c", "d", "e", "f")
					longest = max(longest, time.Since(began))
				}
				grownMB := memoryMB(k.Process, "VmHWM") - proxyBeforeMB
				t.Logf("%s; a bystander waited at most %v, and the proxy grew by %d MB", moving.Output(), longest, grownMB)
				if c = k.dial(); moving.ExitCode(t) != 0 || state() != before || grownMB > maxProxyMB {
					t.Errorf("the stream is\n%.300q\nand was\n%.300q", state(), before)
				}
			})
		}
	}
}
