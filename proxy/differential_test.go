package proxy_test

import (
	"testing"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	"keyway/internal/testkit/difftest"
	. "keyway/internal/testkit/proxytest"
)

func TestRandomPipelinesMatchOneRedis(t *testing.T) {
	t.Parallel()
	for name, keyPrefix := range map[string]string{"keys under one tag": "{tag}", "keys on any shard": ""} {
		t.Run(name, func(t *testing.T) {
			OverBothKinds(t, func(t *testing.T, kind ShardKind) {
				options := difftest.Options{
					Reference: testkit.StartRedis(t, "--hz", "500").Addr, Subject: Start(t, kind).Address(),
					Steps: 3000, Pipeline: 32, KeyPrefix: keyPrefix,
				}
				if keyPrefix == "" {
					options.Omit = ScriptOfSeveralKeys
				}
				for _, options.Protocol = range []resp.Protocol{resp.RESP2, resp.RESP3} {
					options.Seed++
					difftest.Run(t, options)
				}
			})
		})
	}
}
