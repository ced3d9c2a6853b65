package proxytest

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/internal/testkit"
)

// TaggedKeyOn returns a hash tag that lives on a shard.
func (f *Fixture) TaggedKeyOn(shard int, prefix string) string {
	return "{" + f.KeyOn(shard, prefix) + "}"
}

// HotKeys is the pool's report.
func (f *Fixture) HotKeys() hotkey.Report {
	report, err := f.Server.HotKeys(PoolName)
	if err != nil {
		f.T.Fatal(err)
	}
	return report
}

// HotKey is the zero value unless the key is hot.
func (f *Fixture) HotKey(name string) hotkey.Key {
	keys := f.HotKeys().Hot
	if index := slices.IndexFunc(keys, func(key hotkey.Key) bool { return string(key.Name) == name }); index >= 0 {
		return keys[index]
	}
	return hotkey.Key{}
}

// Pin returns once the keys are being treated.
func (f *Fixture) Pin(names ...string) {
	f.T.Helper()
	var ids []hotkey.ID
	for _, name := range names {
		ids = append(ids, hotkey.ID{Name: hotkey.Name(name)})
	}
	if err := f.Server.SetPinnedKeys(PoolName, ids); err != nil {
		f.T.Fatal(err)
	}
	for _, name := range names {
		testkit.Eventually(f.T, name+" is treated", func() bool { return f.HotKey(name).Treatment != hotkey.Reported })
	}
}

// AwaitRelief returns once a read has been answered without the original.
func (f *Fixture) AwaitRelief(c *testkit.Conn, want string, read ...string) {
	f.T.Helper()
	relieved := func() uint64 { s := f.Stats().HotKeys; return s.CopyReads - s.Fallbacks + s.CacheReads }
	testkit.Eventually(f.T, "a read is relieved", func() bool {
		before := relieved()
		c.Expect(want, read...)
		return relieved() > before
	})
}

// OverBothModes runs a test with split keys and with cached ones.
func OverBothModes(t *testing.T, test func(*testing.T, hotkey.Mode)) {
	t.Run("split", func(t *testing.T) { test(t, hotkey.Split) })
	t.Run("cache", func(t *testing.T) { test(t, hotkey.Cache) })
}

// WithHotKeys sets how hot keys are treated.
func WithHotKeys(settings hotkey.Settings) Option {
	return WithConfig(func(pool *conf.Pool) { pool.HotKeys = settings })
}

// OnlyPinned keeps traffic from making any key hot.
func OnlyPinned(mode hotkey.Mode) hotkey.Settings {
	return hotkey.Settings{Mode: mode, Rate: 1 << 30, MinRate: 1 << 30, BytesPerSecond: 1 << 40, ShardTime: 1 << 30}
}

// TagAt returns a hash tag whose slot a node has.
func (f *Fixture) TagAt(node *testkit.ClusterNode, prefix string) string {
	return f.TaggedKeyOn(slices.IndexFunc(f.Server.Shards(PoolName), func(s conf.Shard) bool { return s.Primary.Addr == node.Addr }), prefix)
}

// AwaitOwner waits until the proxy sends a key's slot to a node.
func (f *Fixture) AwaitOwner(key string, node *testkit.ClusterNode) {
	f.T.Helper()
	testkit.Eventually(f.T, "the proxy knows the slot's owner", func() bool {
		name := f.Server.Placement(PoolName).Locate([]byte(key)).Shard
		return slices.ContainsFunc(f.Server.Shards(PoolName), func(s conf.Shard) bool { return s.Name == name && s.Primary.Addr == node.Addr })
	})
}

// Redirected counts the commands that have followed a redirect.
func (f *Fixture) Redirected() (count uint64) {
	for _, shard := range f.Stats().Shards {
		count += shard.Redirected
	}
	return count
}

// Fill sets so many keys, and returns their names in order.
func Fill(c *testkit.Conn, prefix string, count int) (keys []string) {
	mset := []string{"MSET"}
	for i := range count {
		keys = append(keys, fmt.Sprint(prefix, i))
		mset = append(mset, keys[i], "v")
	}
	c.Expect(OK, mset...)
	slices.Sort(keys)
	return keys
}

// ScanAll calls between after every step.
func ScanAll(t *testing.T, c *testkit.Conn, between func(step int), options ...string) []string {
	t.Helper()
	seen := map[string]bool{}
	for cursor, step := "0", 0; ; step++ {
		reply := c.Do(append([]string{"SCAN", cursor}, options...)...)
		if reply.Err() != nil {
			t.Fatal(reply.Err())
		}
		for _, key := range reply.Elements[1].Elements {
			seen[key.String()] = true
		}
		if cursor = reply.Elements[0].String(); cursor == "0" {
			return slices.Sorted(maps.Keys(seen))
		}
		if _, err := strconv.ParseUint(cursor, 10, 53); err != nil {
			t.Fatalf("the cursor is not exact in a double: %v", err)
		}
		between(step)
	}
}

// NeedsOneShard is what a pool without transactions across shards refuses, apart from plain writes to several keys.
func NeedsOneShard(name string, args []string) bool {
	switch name {
	case "multi", "watch":
		return true
	case "xreadgroup":
		return len(args)-slices.IndexFunc(args, func(arg string) bool { return strings.EqualFold(arg, "streams") }) > 3
	case "sort", "sort_ro":
		return strings.Contains(strings.Join(args, " "), "*")
	case "eval", "eval_ro", "evalsha", "evalsha_ro", "fcall", "fcall_ro":
		return len(args) > 2 && args[2] != "1" // With none, it may use keys that it does not declare.
	}
	return false
}

// Library is the source of library lib, with one function f.
func Library(body string) string {
	return "#!lua name=lib\nredis.register_function('f', function(keys, args) " + body + " end)"
}

// Invalidation is the message for some keys, in RESP3.
func Invalidation(keys ...string) string { return ">2\r\n" + Bulk("invalidate") + Array(keys...) }

// InvalidateAll is the message for every key, in RESP3.
const InvalidateAll = ">2\r\n$10\r\ninvalidate\r\n_\r\n"

// Texts returns an array's elements.
func Texts(reply resp.Value) (elements []string) {
	for _, element := range reply.Elements {
		elements = append(elements, element.String())
	}
	return elements
}

// ExpectNoStrays fails the test if a shard holds a key that it does not own, in the pool's first databases.
func (f *Fixture) ExpectNoStrays() {
	f.T.Helper()
	placement := f.Server.Placement(PoolName)
	for index := range f.Shards {
		direct := f.DialShard(index)
		for database := range 4 {
			direct.Expect(OK, "SELECT", fmt.Sprint(f.Config.Database+database))
			testkit.Eventually(f.T, "Keyway's own keys are gone", func() bool { return direct.Do("EXISTS", fence.LedgerKey).Int == 0 })
			for _, key := range Texts(direct.Do("KEYS", "*")) {
				if placement.Shard([]byte(key)) != index {
					f.T.Errorf("shard %d holds %q", index, key)
				}
			}
		}
	}
}
