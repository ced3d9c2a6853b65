package commit_test

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	. "keyway/internal/testkit/proxytest"
)

func TestMain(m *testing.M) { Main(m) }

func TestTransactionsAcrossShardsAnswerAsRedis(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		SameAsRedis(t, kind, `
			MSET a 1 b 2 c 3 d 4 a 5
			MULTI
			INCR a
			HSET h f v
			INCR h
			MGET d c b a nothing
			MSET x 1 y
			DEL b c nothing
			HGETALL h
			ECHO between
			PUBLISH channel message
			SELECT 2
			SET a other
			SELECT 99
			SET b other
			DBSIZE
			KEYS a
			EXEC
			MGET a b
			SELECT 0
			WATCH a b c d
			MULTI
			SET a 7
			RENAME a b
			INCR b
			RENAME b c
			MSETNX c 1 e 2
			MSETNX b 1 e 2
			SUNION s t
			EXEC
			MGET a b c e
			WATCH a b c d
			SET d changed
			MULTI
			SET a 1
			EXEC
			MULTI
			EVAL "return redis.call('incr', KEYS[1])" 1 n
			EVAL "return redis.call('incr', KEYS[1])" 1 m
			FLUSHALL
			SET only 1
			RANDOMKEY
			EXEC
			DBSIZE
			FLUSHDB
			DBSIZE`)
	})
}

func TestMSETsThatShareACommandKeepTheirOrderAndDatabase(t *testing.T) {
	t.Parallel()
	var many strings.Builder
	for i := range 4000 { // More than one command takes.
		fmt.Fprintf(&many, " {a}%d %d", i%3900, i)
	}
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		SameAsRedis(t, kind, `
			MULTI
			MSET a 1 b 1 c 1 d 1
			MSET a 2 b 2
			MSET a 3 b
			MGET a b c d
			MSET c 4 d 4
			INCR c
			MSET c 9`+many.String()+`
			MSET {a}0 last d 5
			SELECT 1
			MSET a 6 b 6 c 6 d 6
			MGET a b c d
			SELECT 0
			MGET a b c d {a}0 {a}1 {a}3498 {a}3499 {a}3500 {a}3899
			DBSIZE
			EXEC`)
	})
}

func TestNoReaderSeesHalfOfATransfer(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, WithLoops(3))
		accounts := []string{f.KeyOn(0, "a"), f.KeyOn(1, "b"), f.KeyOn(2, "c"), f.KeyOn(3, "d")}
		f.Dial().Do("MSET", accounts[0], "0", accounts[1], "0", accounts[2], "0", accounts[3], "0")
		var clients sync.WaitGroup
		for client := range 9 {
			c := f.Dial()
			clients.Go(func() {
				for round := range 200 {
					from, to := accounts[(client+round)%4], accounts[(client+round+1+round%3)%4]
					if client >= 3 {
						c.SendRaw(Array("MULTI") + Array("DECR", from) + Array("INCR", to) + Array("EXEC"))
						multi, decr, incr, exec := c.Receive(), c.Receive(), c.Receive(), c.Receive()
						if multi.Err() != nil || decr.Err() != nil || incr.Err() != nil || len(exec.Elements) != 2 {
							t.Error("a transfer has failed")
						}
						continue
					}
					total, balances := 0, c.Do(append([]string{"MGET"}, accounts...)...)
					for _, balance := range balances.Elements {
						amount, _ := strconv.Atoi(balance.String())
						total += amount
					}
					if total != 0 || len(balances.Elements) != 4 {
						t.Errorf("the balances are %q", balances.Raw)
					}
				}
			})
		}
		clients.Wait()
	})
}
