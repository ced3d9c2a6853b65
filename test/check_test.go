package test

import (
	"testing"

	"keyway/internal/control/survey"
	"keyway/internal/testkit"
)

func TestCheckFindsKeysThatTwemproxyWouldNotLookFor(t *testing.T) {
	t.Parallel()
	_, shards := stockShards(t, 3)
	address, _ := startNutcracker(t, "", shards)
	writeKeys(testkit.Dial(t, address), taggedKeys("k"))
	k := newKeyway(t)
	file := k.write("nutcracker.yml", twemproxyFile(address, "", shards))

	var reports []survey.Report
	decode(t, run(t, k.command("check", file, "--json")), &reports)
	var scanned int64
	for _, shard := range reports[0].Shards {
		scanned += shard.Scanned
	}
	if scanned != 200 {
		t.Errorf("%+v", reports)
	}

	for _, shard := range shards {
		testkit.Dial(t, shard.Addr).Expect(ok, "SET", "every\x1bwhere", "v")
	}
	shards[2].Kill()
	expectRefusal(t, k.command("check", "--config", file), "Redis 7.2", `"every\x1bwhere" in database 0`, "connection refused", `pool "alpha" has problems`)
	expectRefusal(t, k.command("check", file, "--rate", "0"), "--rate")
}

func TestCheckNamesTheMemcachedPoolsThatItSkips(t *testing.T) {
	t.Parallel()
	_, shards := stockShards(t, 1)
	k := newKeyway(t)
	memcached := "cache: {listen: " + testkit.FreeAddress(t) + ", servers: [" + testkit.FreeAddress(t) + ":1]}\n"
	output, err := k.command("check", k.write("mixed.yml", memcached+twemproxyFile(k.address, "", shards))).CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	expectIn(t, string(output), `pool "cache" is skipped`, "memcached", "pool alpha", "no problems found")
}

func TestCheckExaminesARunningProxysShards(t *testing.T) {
	t.Parallel()
	overBothKinds(t, 2, func(t *testing.T, shards string) {
		k := startKeyway(t, shards)
		writeKeys(k.dial(), taggedKeys("k"))
		var reports []survey.Report
		decode(t, k.operate("check", "--json"), &reports)
		if a, b := reports[0].Shards[0], reports[0].Shards[1]; a.Scanned+b.Scanned != 200 || a.RuledOut != nil {
			t.Errorf("%+v", reports)
		}
	})
}
