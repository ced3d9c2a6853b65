package pool_test

import (
	"strconv"
	"testing"

	"keyway/conf"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func setInSync(p *Pair, promotion uint64, replicas ...conf.Address) {
	p.T.Helper()
	shard := p.Config.Shards[0]
	shard.Promotion, shard.InSync = promotion, replicas
	if err := p.Server.SetShards(PoolName, []conf.Shard{shard}); err != nil {
		p.T.Fatal(err)
	}
}

func TestAnAnsweredWriteIsOnTheReplicaThatIsInSync(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		p := StartPair(t, kind)
		setInSync(p, 0, p.Config.Shards[0].Replicas...)
		c := p.Dial()
		for round := range 50 {
			value := strconv.Itoa(round)
			c.SendRaw("GET k\r\nSET k " + value + "\r\nGET k\r\nMULTI\r\nSET tx " + value + "\r\nEXEC\r\n")
			c.Receive()
			c.ExpectReplies(OK, Bulk(value), OK, Queued, "*1\r\n"+OK)
			p.Replica.Expect(Array(value, value), "MGET", "k", "tx")
		}
	})
}

// sendEveryKindOfWrite returns once the primary has applied them, with the reply that each client is owed.
func sendEveryKindOfWrite(p *Pair) map[*testkit.Conn]string {
	p.Primary.Do("RPUSH", "queue", "x")
	p.Primary.Do("SET", "lock", "taken")
	owed, last := map[*testkit.Conn]string{}, map[*testkit.Conn]string{}
	for _, lines := range [][]string{
		{"SET a 1", OK}, {"SET lock mine NX", "$-1\r\n"}, {"EVAL \"return redis.call('INCR',KEYS[1])\" 1 b", Integer(1)},
		{"BLPOP queue 0", Array("queue", "x")}, {"MULTI", "SET c 1", "EXEC", "*1\r\n" + OK},
		{"WATCH d", "MULTI", "SET d 1", "EXEC", "*1\r\n" + OK}, {"HELLO 3", "CLIENT TRACKING ON", "SET e 1", OK},
	} {
		c := p.Dial()
		for _, line := range lines[:len(lines)-2] {
			c.SendRaw(line + "\r\n")
			c.Receive()
		}
		last[c], owed[c] = lines[len(lines)-2], lines[len(lines)-1]
	}
	for c, line := range last {
		c.SendRaw(line + "\r\nECHO next\r\n")
	}
	testkit.Eventually(p.T, "the primary has the writes", func() bool {
		return p.Primary.Do("EXISTS", "a", "b", "c", "d", "e").Int == 5 && p.Primary.Do("EXISTS", "queue").Int == 0
	})
	return owed
}

// The set's one member is out of reach. The pair's replica follows all along, and would satisfy a WAIT.
func TestWritesWaitForTheMembersAndNoOtherReplica(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T, kind ShardKind, options ...Option) (*Pair, map[*testkit.Conn]string) {
		p := StartPair(t, kind, options...)
		p.Relays[1].Stall()
		setInSync(p, 0, p.Config.Shards[0].Replicas...)
		return p, sendEveryKindOfWrite(p)
	}
	expectAnswered := func(owed map[*testkit.Conn]string) {
		for c, reply := range owed {
			c.ExpectReplies(reply, Bulk("next"))
		}
	}
	t.Run("until they fail", func(t *testing.T) {
		OverBothKinds(t, func(t *testing.T, kind ShardKind) {
			_, owed := start(t, kind, WithTimeout(ModestTimeout))
			for c := range owed {
				ExpectError(t, c.Receive(), "has not confirmed the write", "may have been applied")
				c.ExpectReplies(Bulk("next"))
			}
		})
	})
	t.Run("until it leaves the set, while others go on", func(t *testing.T) {
		OverBothKinds(t, func(t *testing.T, kind ShardKind) {
			p, owed := start(t, kind)
			p.Dial().Expect(Bulk("1"), "GET", "a")
			p.Dial().Expect(Integer(0), "PUBLISH", "news", "x")
			setInSync(p, 0)
			expectAnswered(owed)
		})
	})
	t.Run("until it is back", func(t *testing.T) {
		OverBothKinds(t, func(t *testing.T, kind ShardKind) {
			p, owed := start(t, kind)
			p.Relays[1].Resume()
			expectAnswered(owed)
		})
	})
}

func TestAWriteToAnEarlierPrimaryIsNotAnsweredByTheNextOnesSet(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		p := StartPair(t, kind)
		p.Relays[1].Stall()
		setInSync(p, 1, p.Config.Shards[0].Replicas...)
		c := p.Dial()
		c.Send("SET", "k", "v")
		testkit.Eventually(t, "the primary has the write", func() bool { return p.Primary.Do("EXISTS", "k").Int == 1 })
		setInSync(p, 3) // The proxy has missed a failover, and the one back.
		ExpectError(t, c.Receive(), "may have been applied")
	})
}
