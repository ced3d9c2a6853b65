package commands_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

const ok = "+OK\r\n"

// eachCollection runs check on a hash, a sorted set and sets at the key "k", in
// every encoding. prefix is the first letter of the type's commands.
func eachCollection(t *testing.T, check func(t *testing.T, c *testkit.Conn, prefix string, members map[string]bool)) {
	for _, size := range []int{20, 600} {
		for _, kind := range []struct {
			stem string
			add  []string
		}{{"m", []string{"HSET", "k", "?", "v"}}, {"m", []string{"ZADD", "k", "1", "?"}}, {"m", []string{"SADD", "k", "?"}}, {"", []string{"SADD", "k", "?"}}} {
			t.Run(kind.add[0]+kind.stem+strconv.Itoa(size), func(t *testing.T) {
				c, members := testkit.Dial(t, storetest.Start(t)), map[string]bool{}
				storetest.Pipeline(t, c, size, func(n string) []string {
					members[kind.stem+n] = true
					args := slices.Clone(kind.add)
					args[slices.Index(args, "?")] = kind.stem + n
					return args
				})
				check(t, c, kind.add[0][:1], members)
			})
		}
	}
}

func TestRandomPicksAreMembersAndRepeatOnlyForANegativeCount(t *testing.T) {
	t.Parallel()
	eachCollection(t, func(t *testing.T, c *testkit.Conn, prefix string, members map[string]bool) {
		pick := map[string]string{"H": "HRANDFIELD", "S": "SRANDMEMBER", "Z": "ZRANDMEMBER"}[prefix]
		size := len(members)
		for count, wantDistinct := range map[int]int{3: 3, size - 1: size - 1, 2 * size: size, -100 * size: size} {
			seen := map[string]bool{}
			for _, member := range c.Do(pick, "k", strconv.Itoa(count)).Elements {
				if seen[member.String()] = true; !members[member.String()] {
					t.Fatalf("%s is no member", member)
				}
			}
			if len(seen) != wantDistinct {
				t.Errorf("a count of %d gave %d different members, want %d", count, len(seen), wantDistinct)
			}
		}
		c.Expect("-ERR value is out of range: a negative count may ask for 16777216 picks or 512 MB at most\r\n", pick, "k", "-9000000000000")
		if prefix == "S" {
			for _, member := range append(c.Do("SPOP", "k", strconv.Itoa(size-1)).Elements, c.Do("SPOP", "k")) {
				delete(members, member.String())
			}
			if len(members) > 0 || c.Do("EXISTS", "k").Int != 0 {
				t.Errorf("SPOP never gave %v", members)
			}
		}
	})
}

func TestAScanInSmallStepsMeetsEveryMember(t *testing.T) {
	t.Parallel()
	eachCollection(t, func(t *testing.T, c *testkit.Conn, prefix string, members map[string]bool) {
		for cursor := ""; cursor != "0"; {
			page := c.Do(prefix+"SCAN", "k", cursor, "COUNT", "7").Elements
			cursor = page[0].String()
			for _, element := range page[1].Elements {
				delete(members, element.String())
			}
		}
		if len(members) > 0 {
			t.Errorf("the scan missed %v", members)
		}
	})
}

// A crash would end this process. Unlike the differential test this needs no
// forms, so it reaches every command that the store has or gains.
func TestNoArgumentsCrashTheStore(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, storetest.Start(t, "proto-max-bulk-len", "1mb"))
	words := append(storetest.AddSamples(t, c, 3), strings.Fields(
		"0 1 2 3 -1 -2 (1 [a - + * $ > 0-1 1e308 -inf nan 4294967296 9223372036854775807 -9223372036854775807 -9223372036854775808 "+
			"count limit left min rev byscore bylex weights withscores withvalues by get store rank idx match nx ex replace on id")...)
	words = append(words, "")
	random := rand.New(rand.NewPCG(1, 1))
	for spec := range command.All() {
		endsTheSession := strings.Contains(spec.Name, "subscribe") || slices.Contains(strings.Fields(
			"quit shutdown monitor migrate replicaof slaveof replconf wait waitaof xread xreadgroup client|reply client|pause pfselftest memory|purge"), spec.Name)
		if endsTheSession || c.Do("COMMAND", "INFO", spec.Name).Elements[0].Null {
			continue
		}
		storetest.AddSamples(t, c, 3)
		const attempts = 150
		var requests []byte
		for range attempts {
			args := strings.Split(spec.Name, "|")
			for len(args) < max(spec.Arity, -spec.Arity) || spec.Arity < 0 && random.IntN(3) > 0 {
				args = append(args, words[random.IntN(len(words))])
			}
			if spec.FirstKey > 0 {
				args[spec.FirstKey] = words[random.IntN(7)]
			}
			// In a transaction nothing blocks.
			for _, request := range [][]string{{"MULTI"}, args, {"EXEC"}, {"RESET"}} {
				requests = resp.AppendCommand(requests, request...)
			}
		}
		c.SendRaw(string(requests) + storetest.Encode("ECHO survived"))
		for c.Receive().String() != "survived" {
			continue
		}
		c.Expect(ok, "FLUSHALL")
	}
}
