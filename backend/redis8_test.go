package backend_test

import (
	"maps"
	"testing"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	"keyway/internal/testkit/difftest"
	"keyway/internal/testkit/storetest"
)

// In RESP3 the notifications arrive between a connection's own replies, and so are compared with them.
func TestWhatRedis8HasAddedAnswersAndIsAnnouncedAsThere(t *testing.T) {
	t.Parallel()
	covered := map[string]bool{}
	options := difftest.Options{Reference: testkit.StartRedis8(t, "--hz", "500").Addr, Subject: storetest.Start(t), Steps: 1250, Pipeline: 32}
	for _, family := range difftest.Redis8Families() {
		// Redis 8 counts the changes of XREADGROUP otherwise than 7.2 does.
		options.Families, options.CountsChanges = []string{family}, family != "stream8"
		options.Protocol, options.Seed = resp.RESP2, 1
		options.Setup = [][]string{{"CONFIG", "SET", "stream-node-max-entries", "100"}}
		maps.Copy(covered, difftest.Run(t, options))

		options.Protocol, options.Seed = resp.RESP3, 2
		options.Setup = [][]string{{"CONFIG", "SET", "stream-node-max-entries", "3", "notify-keyspace-events", "EAn"}, {"PSUBSCRIBE", "__key*"}}
		difftest.Run(t, options)
	}
	for spec := range command.All() {
		// The expiry of hash fields has tests of its own.
		if spec.Flags.Has(command.Newer) && !spec.Flags.Has(command.Unlisted) && spec.Group != "hash" && !covered[spec.Name] && !testing.Short() {
			t.Errorf("%s was never compared with Redis 8", spec.Title())
		}
	}
}
