package test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

type serverKind func(t *testing.T, flags ...string) *testkit.Redis

func startStore(t *testing.T, flags ...string) *testkit.Redis {
	store := &testkit.Redis{Addr: testkit.FreeAddress(t)}
	defaults := []string{"--port", portOf(store.Addr), "--dir", t.TempDir(), "--save", "", "--io-driver", testkit.IODriver(t).String()}
	store.Process = testkit.Start(t, exec.Command(storeProgram, append(defaults, flags...)...))
	store.AwaitListening(t, store.Addr)
	return store
}

func startQuickRedis(t *testing.T, flags ...string) *testkit.Redis {
	return testkit.StartRedis(t, append([]string{"--repl-diskless-sync-delay", "0"}, flags...)...)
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

// overBothServers runs a test side by side for the store and for stock Redis.
func overBothServers(t *testing.T, test func(t *testing.T, start serverKind)) {
	t.Parallel()
	for name, start := range map[string]serverKind{"store": startStore, "redis": startQuickRedis} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start)
		})
	}
}

func infoOf(t *testing.T, server *testkit.Redis) map[string]string {
	c := testkit.Dial(t, server.Addr)
	defer c.Close()
	return resp.InfoFields(c.Do("INFO").String())
}

func keysOn(t *testing.T, address string) int64 {
	c := testkit.Dial(t, address)
	defer c.Close()
	return c.Do("DBSIZE").Int
}
