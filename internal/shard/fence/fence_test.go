package fence_test

import (
	"bytes"
	"errors"
	"strings"
	"sync"
	"testing"

	"keyway/internal/shard/fence"
	"keyway/internal/testkit"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func overStockServers(t *testing.T, test func(t *testing.T, c *testkit.Conn)) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB, ...string) *testkit.Redis{"7": testkit.StartRedis, "8": testkit.StartRedis8, "valkey": testkit.StartValkey} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, testkit.Dial(t, start(t).Addr))
		})
	}
}

func TestAFullServerTakesTheFenceAndStaysFull(t *testing.T) {
	overStockServers(t, func(t *testing.T, c *testkit.Conn) {
		c.Expect("+OK\r\n", "CONFIG", "SET", "maxmemory", "1")
		must(t, fence.Check(c.Client))
		c.Expect("*0\r\n", "FUNCTION", "LIST")
		must(t, fence.Raise(c.Client, "main", 4))
		if number, _, err := fence.Read(c.Client, "main"); number != 4 || err != nil {
			t.Errorf("the fence is %d, with error %v", number, err)
		}
		c.ExpectError([]string{"SET", "k", "v"}, "OOM")

		c.Expect("+OK\r\n", "ACL", "SETUSER", "default", "-config|set")
		if err := fence.Check(c.Client); !errors.Is(err, fence.ErrFull) {
			t.Errorf("without CONFIG SET, the check gives %v", err)
		}
	})
}

func TestALimitThatIsSetWhileAFullServerTakesTheFenceStands(t *testing.T) {
	overStockServers(t, func(t *testing.T, operator *testkit.Conn) {
		for number, limit := range []string{"2", "1000000000", "0"} {
			operator.Expect("+OK\r\n", "CONFIG", "SET", "maxmemory", "1")
			relay, lifting := testkit.NewRelay(t, operator.RemoteAddr().String()), make(chan struct{})
			noteLifting := sync.OnceFunc(func() { close(lifting) })
			release := relay.Intercept(func(_, requests []byte) testkit.Verdict {
				if !bytes.Contains(requests, []byte("SET")) {
					return testkit.Pass
				}
				noteLifting()
				return testkit.WithholdRequests
			})
			proxy, raised := testkit.Dial(t, relay.Addr), make(chan error)
			go func() { raised <- fence.Raise(proxy.Client, "main", uint64(number+1)) }()
			<-lifting
			operator.Expect("+OK\r\n", "CONFIG", "SET", "maxmemory", limit)
			release()
			must(t, <-raised)
			if now := operator.Do("CONFIG", "GET", "maxmemory").At(1).String(); now != limit {
				t.Errorf("maxmemory was set to %s, and is %s", limit, now)
			}
		}
	})
}

func TestADeniedFunctionCommandIsFoundBeforehand(t *testing.T) {
	overStockServers(t, func(t *testing.T, c *testkit.Conn) {
		for _, rule := range []string{"-function|load", "-function"} {
			c.Expect("+OK\r\n", "ACL", "SETUSER", "default", rule)
			if err := fence.Check(c.Client); !errors.Is(err, fence.ErrDenied) {
				t.Errorf("under %s, the check gives %v", rule, err)
			}
			if _, found, err := fence.Read(c.Client, "main"); found || err != nil {
				t.Errorf("under %s, found is %v, with error %v", rule, found, err)
			}
		}
	})
}

func TestALateLabelDoesNotReplaceANewerOne(t *testing.T) {
	overStockServers(t, func(t *testing.T, c *testkit.Conn) {
		first := fence.Label{ID: "p1", Pool: "it's ]] \n é", Shard: "a'", Revision: fence.Revision{Epoch: 1, Serial: 90}}
		second, sibling := first, fence.Label{ID: "p2", Database: 3}
		second.Revision = fence.Revision{Epoch: 2, Serial: 9}
		record := strings.Repeat("\x00'\n--", 10_000)
		must(t, second.Write(c.Client, []byte(record)))
		must(t, sibling.Write(c.Client, nil))
		must(t, first.Write(c.Client, []byte("old")))

		marks, err := fence.Inspect(c.Client)
		must(t, err)
		if label, _ := marks.Label("p1"); label != second || len(c.Do("FUNCTION", "LIST").Elements) != 2 {
			t.Errorf("the labels are %+v", marks.Labels)
		}
		if read, err := first.ReadRecord(c.Client); string(read) != record || err != nil {
			t.Errorf("the record is %.20q, with error %v", read, err)
		}
	})
}

func TestALabelThatACrashHasLeftIsRemovedWithItsSuccessor(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, testkit.StartRedis(t).Addr)
	c.Expect("+OK\r\n", "ACL", "SETUSER", "default", "-function|delete")
	for serial := range uint64(2) {
		must(t, fence.Label{ID: "p", Revision: fence.Revision{Serial: serial}}.Write(c.Client, nil))
	}
	c.Expect("+OK\r\n", "ACL", "SETUSER", "default", "+function|delete")
	marks, err := fence.Inspect(c.Client)
	must(t, errors.Join(err, marks.RemoveLabels(c.Client, "p")))
	c.Expect("*0\r\n", "FUNCTION", "LIST")
}

func TestADenialOfFunctionIsKnownInAnyWording(t *testing.T) {
	for _, refusal := range []string{"ERR unknown command 'FUNCTION'", "ERR Unknown subcommand or wrong number of arguments for 'LIST'", "ERR Unsupported command"} {
		c := testkit.Dial(t, testkit.Answering(t, "-"+refusal+"\r\n"))
		if _, err := fence.Inspect(c.Client); !errors.Is(err, fence.ErrDenied) { // A link goes on after this error alone.
			t.Errorf("%q gives %v", refusal, err)
		}
	}
}
