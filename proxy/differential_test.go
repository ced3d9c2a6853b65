package proxy_test

import (
	"slices"
	"strings"
	"testing"

	"keyway/internal/difftest"
	"keyway/internal/resp"
	"keyway/internal/testkit"
)

func TestRandomPipelinesMatchOneRedis(t *testing.T) {
	t.Parallel()
	for name, keyPrefix := range map[string]string{"keys under one tag": "{tag}", "keys on any shard": ""} {
		t.Run(name, func(t *testing.T) {
			overBothKinds(t, func(t *testing.T, kind shardKind) {
				options := difftest.Options{
					Reference: testkit.StartRedis(t, "--hz", "500").Addr, Subject: start(t, kind, withCrossShardWrites).address(),
					Steps: 3000, Pipeline: 32, KeyPrefix: keyPrefix,
				}
				if keyPrefix == "" {
					options.Omit = needsOneShard
				}
				for _, options.Protocol = range []resp.Protocol{resp.RESP2, resp.RESP3} {
					options.Seed++
					difftest.Run(t, options)
				}
			})
		})
	}
}

// needsOneShard is what the proxy refuses for keys without a common tag.
func needsOneShard(name string, args []string) bool {
	switch name {
	case "multi", "watch":
		return true
	case "eval", "eval_ro", "evalsha", "evalsha_ro", "fcall", "fcall_ro":
		return len(args) > 2 && args[2] != "1" // With none, it may use keys that it does not declare.
	case "xreadgroup":
		return len(args)-slices.IndexFunc(args, func(arg string) bool { return strings.EqualFold(arg, "streams") }) > 3
	case "sort", "sort_ro":
		return strings.Contains(strings.Join(args, " "), "*")
	}
	return false
}
