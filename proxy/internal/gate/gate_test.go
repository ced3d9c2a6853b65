package gate_test

import (
	"testing"

	"keyway/conf"
	. "keyway/internal/testkit/proxytest"
	"keyway/router"
)

func TestMain(m *testing.M) { Main(m) }

func TestAFunctionWithoutKeysWaitsWhileItsLibraryChanges(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithConfig(func(pool *conf.Pool) { pool.Security.DenyCommands = []string{"append"} }))
	loader, caller := f.Dial(), f.Dial()
	for range 30 {
		loader.Do("FUNCTION", "LOAD", "REPLACE", Library(`return 0`))
		caller.Expect(Integer(0), "FCALL", "f", "0")
		loader.Send("FUNCTION", "LOAD", "REPLACE", Library(`return redis.call('APPEND', 'stray', 'x')`))
		for range 20 {
			if reply := caller.Do("FCALL", "f", "0"); reply.Int > 0 {
				t.Fatalf("the denied command has returned %q", reply.Raw)
			}
		}
		loader.Receive()
	}
}

func TestAScriptThatIsRoutedToAPoolOfOneShardWaitsForEveryClaim(t *testing.T) {
	t.Parallel()
	other := Prepare(t, OwnStore, WithShards(1), WithConfig(func(pool *conf.Pool) { pool.Name = "other" }))
	f := Prepare(t, OwnStore)
	f.Config.Routing.Routes = []router.Route{{Prefix: "away:", Pool: "other"}}
	f.Serve(other.Pool())
	writer, reader := f.Dial(), f.Dial()
	const slowWrite = `redis.call('SET', KEYS[1], 'half') for i = 1, 1000 do pcall(redis.call, 'GET', KEYS[1]) end return redis.call('SET', KEYS[1], 'whole')`
	writer.Send("EVAL", slowWrite, "1", "away:y")
	for seen := ""; seen != "whole"; {
		if seen = reader.Do("EVAL", `return redis.call('GET', ARGV[1])`, "1", "away:x", "away:y").String(); seen == "half" {
			t.Fatal("a script has seen half of another")
		}
	}
	writer.ExpectReplies(OK)
}
