package survey_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/control/state"
	"keyway/internal/control/survey"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	"keyway/router"
)

// poolOf makes shards a, b, ... of the addresses, with ids spread modulo 8.
func poolOf(t *testing.T, addresses ...string) (conf.Pool, *router.Placement) {
	pool := conf.Pool{Name: "main", Routing: router.Spec{Strategy: router.Modulo, NumericID: true, Partitions: 8}}
	for i, address := range addresses {
		name := string(rune('a' + i))
		pool.Shards = append(pool.Shards, conf.Shard{Name: name, Primary: conf.Address{Network: conf.TCP, Addr: address}})
		pool.Routing.Shards = append(pool.Routing.Shards, router.Shard{Name: name})
	}
	placement, err := router.New(pool.Routing)
	if err != nil {
		t.Fatal(err)
	}
	return pool, placement
}

// fill writes count keys of one partition.
func fill(c *testkit.Conn, partition, count, valueBytes int) {
	args := []string{"MSET"}
	for i := range count {
		args = append(args, fmt.Sprint("k", 8*i+partition), strings.Repeat("v", valueBytes))
	}
	c.Expect("+OK\r\n", args...)
}

func TestASampleEstimatesEachPartitionsMemory(t *testing.T) {
	a, b := testkit.StartRedis(t), testkit.StartRedis(t)
	pool, placement := poolOf(t, a.Addr, b.Addr)
	onA, onB := testkit.Dial(t, a.Addr), testkit.Dial(t, b.Addr)
	fill(onA, 0, 10_000, 10)
	fill(onA, 2, 10_000, 400)
	fill(onA, 3, 100, 400) // Misplaced.
	onA.Do("SET", hotkey.CopyName("k4", "p", 1, 0), "v")
	onB.Do("SELECT", "3")
	fill(onB, 1, 1, 100_000)

	whole, err := survey.Memory(t.Context(), pool, placement, survey.Options{KeysPerSecond: 1e9})
	if err != nil {
		t.Fatal(err)
	}
	if whole[1] != float64(onB.Do("MEMORY", "USAGE", "k1").Int) || whole[2] < 10_000*400 || whole[0] > whole[2]/4 || slices.Max(whole[3:]) > 0 {
		t.Errorf("the partitions take %v", whole)
	}
	onA.Do("CONFIG", "RESETSTAT")
	sampled, err := survey.Memory(t.Context(), pool, placement, survey.Options{Keys: 4000})
	if err != nil {
		t.Fatal(err)
	}
	for partition := range whole {
		if math.Abs(sampled[partition]-whole[partition]) > whole[partition]/10 { // Seven standard deviations.
			t.Errorf("the sample gives %v, and the whole %v", sampled, whole)
		}
	}
	var asked int
	if _, err := fmt.Sscanf(resp.InfoFields(onA.Do("INFO", "commandstats").String())["cmdstat_memory|usage"], "calls=%d", &asked); err != nil || asked > 4500 {
		t.Errorf("a sample of 4000 asked about %d keys (%v)", asked, err)
	}
}

func TestMemoryNamesTheShardThatCannotAnswer(t *testing.T) {
	server := testkit.StartRedis(t, "--rename-command", "MEMORY", "")
	fill(testkit.Dial(t, server.Addr), 0, 1, 1)
	for address, want := range map[string]string{server.Addr: `shard "a": MEMORY USAGE: ERR unknown`, testkit.FreeAddress(t): "refused"} {
		pool, placement := poolOf(t, address)
		if _, err := survey.Memory(t.Context(), pool, placement, survey.Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAThrottledSurveyEndsWithItsContext(t *testing.T) {
	server := testkit.StartRedis(t)
	c := testkit.Dial(t, server.Addr)
	fill(c, 0, 1000, 1)
	pool, placement := poolOf(t, server.Addr)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		_, err := survey.Memory(ctx, pool, placement, survey.Options{KeysPerSecond: 1})
		ended <- err
	}()
	testkit.Eventually(t, "the scan starts", func() bool { return strings.Contains(c.Do("INFO", "commandstats").String(), "cmdstat_scan") })
	if cancel(); !errors.Is(<-ended, context.Canceled) {
		t.Error("the survey outran its rate")
	}
}

func TestCheckFindsMisplacedKeysAndWritesNothing(t *testing.T) {
	a, b := testkit.StartRedis(t), testkit.StartRedis8(t)
	pool, placement := poolOf(t, a.Addr, b.Addr)
	c := testkit.Dial(t, a.Addr)
	fill(c, 0, 1000, 1)
	c.Do("SELECT", "2")
	fill(c, 1, 7, 1)
	c.Do("SET", hotkey.CopyName("k1", "p", 1, 0), "v")
	changes := func() string { return resp.InfoFields(c.Do("INFO").String())["rdb_changes_since_last_save"] }
	before := changes()

	report := survey.Check(t.Context(), pool, state.Record{Placement: placement}, survey.Options{})
	first, second := report.Shards[0], report.Shards[1]
	if first.Scanned != 1008 || first.Misplaced != 7 || first.Examples[0].Shard != "b" || first.Examples[0].Database != 2 || report.Problems() != 1 {
		t.Errorf("%+v", report)
	}
	if first.RuledOut != nil || second.RuledOut != nil || !strings.HasPrefix(second.Version, "Redis 8.") || changes() != before {
		t.Errorf("%+v, and %s changes after %s", report, changes(), before)
	}
}

func TestCheckSaysWhichFeaturesAShardRulesOut(t *testing.T) {
	server := testkit.StartRedis(t, "--rename-command", "PSYNC", "")
	testkit.Dial(t, server.Addr).Expect("+OK\r\n", "ACL", "SETUSER", "default", "-client|tracking")
	pool, placement := poolOf(t, server.Addr)
	report := survey.Check(t.Context(), pool, state.Record{Placement: placement}, survey.Options{})
	limits := report.Shards[0].RuledOut
	if len(limits) != 2 || limits[0].Feature != "hot-key relief" || !strings.Contains(limits[0].Reason, "client|tracking") ||
		limits[1] != (survey.Limit{Feature: "moves and backups", Reason: "PSYNC is disabled or renamed"}) || report.Problems() != 0 {
		t.Errorf("%+v", report)
	}
}

func TestCheckJudgesTheUserThatThePoolLogsInAs(t *testing.T) {
	server := testkit.StartRedis(t)
	c := testkit.Dial(t, server.Addr)
	c.Expect("+OK\r\n", "ACL", "SETUSER", "keyway", "on", ">secret", "~*", "&*", "+@all", "-psync")
	c.Expect("+OK\r\n", "ACL", "SETUSER", "default", "-@all")
	pool, placement := poolOf(t, server.Addr)
	pool.Security.ShardUser, pool.ShardPassword = "keyway", "secret"
	report := survey.Check(t.Context(), pool, state.Record{Placement: placement}, survey.Options{})
	limits := report.Shards[0].RuledOut
	if len(limits) != 1 || limits[0].Feature != "moves and backups" || !strings.Contains(limits[0].Reason, "psync") || report.Problems() != 0 {
		t.Errorf("%+v", report)
	}
}

func TestCheckReportsEachUnfitServerAndGoesOn(t *testing.T) {
	primary, locked := testkit.StartRedis(t), testkit.StartRedis(t)
	testkit.Dial(t, locked.Addr).Do("CONFIG", "SET", "requirepass", "secret")
	replica := testkit.StartRedis(t, "--replicaof", "127.0.0.1", fmt.Sprint(testkit.FreePort(t)))
	pool, placement := poolOf(t, primary.Addr, testkit.NewRelay(t, primary.Addr).Addr, replica.Addr, locked.Addr, testkit.FreeAddress(t))
	report := survey.Check(t.Context(), pool, state.Record{Placement: placement}, survey.Options{})
	for i, want := range []string{"", `same server as shard "a"`, "is a replica", "NOAUTH", "refused"} {
		if problems := report.Shards[i].Problems; len(problems) != min(len(want), 1) || !strings.Contains(strings.Join(problems, ""), want) {
			t.Errorf("shard %d: got %q, want %q", i, problems, want)
		}
	}
}
