package backend_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	"keyway/internal/testkit/difftest"
	"keyway/internal/testkit/storetest"
)

// besideRedis returns options for a fresh store and a fresh Redis. Redis checks
// timeouts hz times a second.
func besideRedis(t *testing.T, steps int) difftest.Options {
	return difftest.Options{Reference: testkit.StartRedis(t, "--hz", "500", "--locale-collate", "C").Addr, Subject: storetest.Start(t), Steps: steps, Pipeline: 32}
}

func TestEveryFamilyAnswersAsRedisDoes(t *testing.T) {
	t.Parallel()
	covered := map[string]bool{}
	for _, family := range difftest.Families() {
		t.Run(family, func(t *testing.T) {
			options := besideRedis(t, 1250)
			options.Families = slices.Compact([]string{family, "string"})
			options.CountsChanges = true
			for _, options.Setup = range [][][]string{nil, {storetest.TinyEncodings()}} {
				for _, options.Protocol = range []resp.Protocol{resp.RESP2, resp.RESP3} {
					options.Seed++
					maps.Copy(covered, difftest.Run(t, options))
				}
			}
		})
	}
	if t.Failed() || testing.Short() || !covered["get"] || !covered["zadd"] { // -run may have chosen among the families.
		return
	}
	c := testkit.Dial(t, storetest.Start(t))
	for spec := range command.All() {
		if spec.HasKeys() && !covered[spec.Name] && !c.Do("COMMAND", "INFO", spec.Name).Elements[0].Null && !spec.Flags.Has(command.Module|command.Newer) && !slices.Contains(testedElsewhere(), spec.Name) {
			t.Errorf("%s was never compared with Redis", spec.Title())
		}
	}
}

// testedElsewhere lists the commands with keys that no run can compare.
func testedElsewhere() []string { return []string{"migrate", "object|freq", "restore-asking"} }

func TestAllFamiliesTogetherAnswerAsRedisDoes(t *testing.T) {
	t.Parallel()
	for _, protocol := range []resp.Protocol{resp.RESP2, resp.RESP3} {
		t.Run(fmt.Sprint("RESP", protocol), func(t *testing.T) {
			options := besideRedis(t, 5000)
			options.Protocol, options.Seed = protocol, uint64(protocol)
			difftest.Run(t, options)
		})
	}
}

// In RESP3 the notifications and invalidations that a connection causes arrive
// between its own replies, and so are compared with them.
func TestEveryChangeIsAnnouncedAsRedisAnnouncesIt(t *testing.T) {
	t.Parallel()
	for name, setup := range map[string][][]string{
		"notifications": {{"CONFIG", "SET", "notify-keyspace-events", "KEAn"}, {"PSUBSCRIBE", "__key*"}},
		"tracking":      {{"CLIENT", "TRACKING", "ON"}},
	} {
		t.Run(name, func(t *testing.T) {
			options := besideRedis(t, 5000)
			options.Protocol, options.Setup = resp.RESP3, setup
			options.Omit = func(name string, _ []string) bool { return name == "punsubscribe" || name == "swapdb" }
			difftest.Run(t, options)
		})
	}
}
