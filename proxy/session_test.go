package proxy_test

import (
	"regexp"
	"strings"
	"testing"

	"keyway/conf"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func TestConnectionCommandsAnswerAsRedis(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		SameAsRedis(t, kind, `
			PING
			PING hello
			AUTH pw
			AUTH default anything
			AUTH nobody pw
			AUTH a b c
			HELLO 4
			HELLO x
			HELLO 3 SETNAME "a b"
			HELLO 3 NOSUCH
			HELLO 3 AUTH nobody pw
			SELECT 15
			SET k fifteen
			SELECT 16
			SELECT -1
			SELECT x
			SELECT 99999999999
			GET k
			MOVE k 3
			SELECT 3
			GET k
			CLIENT GETNAME
			CLIENT SETNAME "a b"
			CLIENT SETNAME me
			CLIENT GETNAME
			CLIENT SETINFO lib-name go-redis(,go1.26)
			CLIENT SETINFO LIB-VER "1 2"
			CLIENT SETINFO other x
			CLIENT NO-EVICT on
			CLIENT NO-EVICT maybe
			CLIENT REPLY sometimes
			CLIENT KILL 1.2.3.4:5
			CLIENT KILL ID 0
			CLIENT KILL ID 99999
			CLIENT KILL TYPE odd
			CLIENT KILL USER nobody
			CLIENT LIST TYPE odd
			CLIENT LIST ID x
			CLIENT UNBLOCK 99999
			CLIENT UNBLOCK 1 sometime
			CLUSTER NODES
			CLUSTER INFO
			READONLY
			SENTINEL MASTERS
			ROLE
			ACL WHOAMI
			CONFIG GET databases
			CONFIG GET maxmemory-policy
			CONFIG GET nosuch
			SLOWLOG GET -2
			COMMAND GETKEYS MSET a 1 b 2
			WAIT 0 0
			WAIT 1 1
			WAIT x 0
			RESET
			GET k
			CLIENT GETNAME`)
	})
}

func TestHandshakesApplyBeforeTheNextCommandOfTheSameWrite(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithConfig(func(pool *conf.Pool) { pool.Password = "pw" }))
	c := f.Dial()
	c.SendRaw("GET k\r\nAUTH wrong\r\nHELLO 3\r\nAUTH pw\r\nPING\r\nSET k zero\r\nSELECT 1\r\nGET k\r\nHELLO 3\r\nGET k\r\nRESET\r\nGET k\r\n")
	c.ExpectReplies("-NOAUTH Authentication required.\r\n", "-WRONGPASS invalid username-password pair or user is disabled.\r\n")
	ExpectError(t, c.Receive(), "NOAUTH HELLO must be called")
	c.ExpectReplies(OK, "+PONG\r\n", OK, OK, "$-1\r\n")
	hello := c.Receive()
	for field, want := range map[string]string{"server": "redis", "proto": "3", "mode": "standalone", "role": "master"} {
		if got, _ := hello.Field(field); got.String() != want {
			t.Errorf("HELLO's %s is %q, want %q", field, got, want)
		}
	}
	c.ExpectReplies("_\r\n", "+RESET\r\n", "-NOAUTH Authentication required.\r\n")

	c.SendRaw("HELLO 2 AUTH default pw SETNAME me\r\nCLIENT GETNAME\r\nGET k\r\n")
	c.Receive()
	c.ExpectReplies(Bulk("me"), Bulk("zero"))

	guest := f.Dial()
	guest.SendRaw("*11\r\n")
	guest.ExpectReplies("-ERR Protocol error: unauthenticated multibulk length\r\n")
}

func TestEachClientKeepsItsDatabaseWhenALinkDrops(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithRelays, WithLoops(1), WithShards(1))
	a, b := f.Dial(), f.Dial()
	a.Expect(OK, "SELECT", "1")
	a.Expect(OK, "SET", "k", "one")
	b.Expect(OK, "SET", "k", "zero")
	f.Relays[0].Cut()
	testkit.Eventually(t, "the links are down", func() bool { return f.Stats().Shards[0].Links == 0 })
	a.Expect(Bulk("one"), "GET", "k")
	b.Expect(Bulk("zero"), "GET", "k")
}

func TestAPoolOnOneDatabaseCannotReachTheOthers(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithShards(1), WithConfig(func(pool *conf.Pool) { pool.Database = 3 }))
	c, direct := f.Dial(), f.DialShard(0)
	direct.Expect(OK, "SET", "foreign", "v")
	c.Expect(OK, "SET", "k", "v")
	for _, line := range []string{"MOVE k 0", "COPY k k DB 0", "SWAPDB 0 3", "FLUSHALL"} {
		c.ExpectError(Words(line), "one database")
	}
	c.ExpectError(Words("SELECT 1"), "out of range")
	c.SendRaw("MULTI\r\nSELECT 0\r\nGET k\r\nEXEC\r\n")
	c.ExpectReplies(OK, Queued, Queued, "*2\r\n"+OK+Bulk("v"))
	if got := InfoField(c, "keyspace", "db0"); !strings.HasPrefix(got, "keys=1,") {
		t.Errorf("db0 is %q", got)
	}
	direct.SendRaw("EXISTS foreign\r\nSELECT 3\r\nGET k\r\n")
	direct.ExpectReplies(Integer(1), OK, Bulk("v"))
}

func TestClientReplySilencesRepliesAndStillRunsCommands(t *testing.T) {
	t.Parallel()
	c := Start(t, OwnStore).Dial()
	c.SendRaw("CLIENT REPLY SKIP\r\nINCR n\r\nINCR n\r\nCLIENT REPLY OFF\r\nINCR n\r\nNOSUCH\r\nMGET a b\r\nCLIENT REPLY ON\r\nINCR n\r\n")
	c.ExpectReplies(Integer(2), OK, Integer(4))
}

func TestClientsOfEveryLoopAreListedKilledAndUnblocked(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithLoops(3))
	operator, named, blocked := f.Dial(), f.Dial(), f.Dial()
	named.Expect(OK, "CLIENT", "SETNAME", "worker")
	id := blocked.Do("CLIENT", "ID").String()
	for reason, want := range map[string]string{"TIMEOUT": "*-1\r\n", "ERROR": "-UNBLOCKED client unblocked via CLIENT UNBLOCK\r\n"} {
		blocked.Send("BLPOP", f.KeyOn(0, "queue"), "0")
		f.AwaitWaiters(1)
		list := operator.Do("CLIENT", "LIST").String()
		for _, want := range []string{`name=worker `, `id=` + id + ` .* flags=b .* cmd=blpop `, `addr=` + operator.LocalAddr().String() + ` .* cmd=client\|list`} {
			if !regexp.MustCompile(want).MatchString(list) || strings.Count(list, "\n") != 3 {
				t.Errorf("no %q among three clients in\n%s", want, list)
			}
		}
		operator.Expect(Integer(1), "CLIENT", "UNBLOCK", id, reason)
		blocked.ExpectReplies(want)
	}
	operator.Expect(OK, "CLIENT", "KILL", named.LocalAddr().String())
	named.ExpectClosed()
	operator.Expect(Integer(1), "CLIENT", "KILL", "TYPE", "normal")
	blocked.ExpectClosed()
}

func TestTheSlowLogKeepsTheStartOfSlowCommands(t *testing.T) {
	t.Parallel()
	c := Start(t, OwnStore).Dial()
	c.Expect(OK, "CLIENT", "SETNAME", "me")
	c.Expect(OK, "CONFIG", "SET", "slowlog-log-slower-than", "0", "slowlog-max-len", "3")
	c.Do("GET", "dropped")
	c.Do("SET", "k", strings.Repeat("v", 100), "EX", "10")
	c.Do("AUTH", "secret")
	c.Do("GET", "k")
	entries := c.Do("SLOWLOG", "GET").Elements
	if len(entries) != 3 || string(entries[1].Elements[3].Raw) != Array("AUTH", "(redacted)") ||
		string(entries[0].Elements[3].Raw) != Array("GET", "k") || entries[0].Elements[5].String() != "me" {
		t.Fatalf("got %q", entries)
	}
	want := Array("SET", "k", strings.Repeat("v", 70)+"... (30 more bytes)", "... (2 more arguments)")
	if got := string(entries[2].Elements[3].Raw); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	c.SendRaw("CONFIG SET slowlog-log-slower-than -1\r\nSLOWLOG RESET\r\nSLOWLOG LEN\r\n")
	c.ExpectReplies(OK, OK, Integer(0))
}

func TestBadConnectionOptionsAreRefusedAsRedisDoes(t *testing.T) {
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		SameAsRedis(t, kind, `
			CLIENT TRACKING ON REDIRECT 0
			CLIENT TRACKING ON REDIRECT 99999 NOSUCH
			CLIENT TRACKING ON REDIRECT 99999 REDIRECT 99998
			HELLO 2 "no\x00such"`)
	})
}
