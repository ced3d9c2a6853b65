package proxy_test

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"keyway/conf"
	"keyway/internal/resp"
	"keyway/internal/testkit"
)

func TestConnectionCommandsAnswerAsRedis(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		sameAsRedis(t, kind, `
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
	f := start(t, ownStore, withConfig(func(pool *conf.Pool) { pool.Password = "pw" }))
	c := f.dial()
	c.SendRaw("GET k\r\nAUTH wrong\r\nHELLO 3\r\nAUTH pw\r\nPING\r\nSET k zero\r\nSELECT 1\r\nGET k\r\nHELLO 3\r\nGET k\r\nRESET\r\nGET k\r\n")
	c.ExpectReplies("-NOAUTH Authentication required.\r\n", "-WRONGPASS invalid username-password pair or user is disabled.\r\n")
	expectError(t, c.Receive(), "NOAUTH HELLO must be called")
	c.ExpectReplies(ok, "+PONG\r\n", ok, ok, "$-1\r\n")
	hello := c.Receive()
	for field, want := range map[string]string{"server": "redis", "proto": "3", "mode": "standalone", "role": "master"} {
		if got, _ := hello.Field(field); got.String() != want {
			t.Errorf("HELLO's %s is %q, want %q", field, got, want)
		}
	}
	c.ExpectReplies("_\r\n", "+RESET\r\n", "-NOAUTH Authentication required.\r\n")

	c.SendRaw("HELLO 2 AUTH default pw SETNAME me\r\nCLIENT GETNAME\r\nGET k\r\n")
	c.Receive()
	c.ExpectReplies(bulk("me"), bulk("zero"))

	guest := f.dial()
	guest.SendRaw("*11\r\n")
	guest.ExpectReplies("-ERR Protocol error: unauthenticated multibulk length\r\n")
}

func TestEachClientKeepsItsDatabaseWhenALinkDrops(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withRelays, withLoops(1), withShards(1))
	a, b := f.dial(), f.dial()
	a.Expect(ok, "SELECT", "1")
	a.Expect(ok, "SET", "k", "one")
	b.Expect(ok, "SET", "k", "zero")
	f.relays[0].Cut()
	testkit.Eventually(t, "the links are down", func() bool { return f.stats().Shards[0].Links == 0 })
	a.Expect(bulk("one"), "GET", "k")
	b.Expect(bulk("zero"), "GET", "k")
}

func TestAPoolOnOneDatabaseCannotReachTheOthers(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withShards(1), withConfig(func(pool *conf.Pool) { pool.Database = 3 }))
	c, direct := f.dial(), f.dialShard(0)
	direct.Expect(ok, "SET", "foreign", "v")
	c.Expect(ok, "SET", "k", "v")
	for _, line := range []string{"MOVE k 0", "COPY k k DB 0", "SWAPDB 0 3", "FLUSHALL"} {
		c.ExpectError(words(line), "one database")
	}
	c.ExpectError(words("SELECT 1"), "out of range")
	c.SendRaw("MULTI\r\nSELECT 0\r\nGET k\r\nEXEC\r\n")
	c.ExpectReplies(ok, queued, queued, "*2\r\n"+ok+bulk("v"))
	if got := infoField(c, "keyspace", "db0"); !strings.HasPrefix(got, "keys=1,") {
		t.Errorf("db0 is %q", got)
	}
	direct.SendRaw("EXISTS foreign\r\nSELECT 3\r\nGET k\r\n")
	direct.ExpectReplies(integer(1), ok, bulk("v"))
}

func TestClientReplySilencesRepliesAndStillRunsCommands(t *testing.T) {
	t.Parallel()
	c := start(t, ownStore).dial()
	c.SendRaw("CLIENT REPLY SKIP\r\nINCR n\r\nINCR n\r\nCLIENT REPLY OFF\r\nINCR n\r\nNOSUCH\r\nMGET a b\r\nCLIENT REPLY ON\r\nINCR n\r\n")
	c.ExpectReplies(integer(2), ok, integer(4))
}

func TestClientsOfEveryLoopAreListedKilledAndUnblocked(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withLoops(3))
	operator, named, blocked := f.dial(), f.dial(), f.dial()
	named.Expect(ok, "CLIENT", "SETNAME", "worker")
	id := blocked.Do("CLIENT", "ID").String()
	for reason, want := range map[string]string{"TIMEOUT": "*-1\r\n", "ERROR": "-UNBLOCKED client unblocked via CLIENT UNBLOCK\r\n"} {
		blocked.Send("BLPOP", f.keyOn(0, "queue"), "0")
		f.awaitBlocked(0)
		list := operator.Do("CLIENT", "LIST").String()
		for _, want := range []string{`name=worker `, `id=` + id + ` .* flags=b .* cmd=blpop `, `addr=` + operator.LocalAddr().String() + ` .* cmd=client\|list`} {
			if !regexp.MustCompile(want).MatchString(list) || strings.Count(list, "\n") != 3 {
				t.Errorf("no %q among three clients in\n%s", want, list)
			}
		}
		operator.Expect(integer(1), "CLIENT", "UNBLOCK", id, reason)
		blocked.ExpectReplies(want)
	}
	operator.Expect(ok, "CLIENT", "KILL", named.LocalAddr().String())
	named.ExpectClosed()
	operator.Expect(integer(1), "CLIENT", "KILL", "TYPE", "normal")
	blocked.ExpectClosed()
}

func TestInfoLooksLikeOneRedisAndSumsThePool(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		f := start(t, kind, withRelays)
		c := f.dial()
		for i := range 40 {
			c.Expect(ok, "SET", strconv.Itoa(i), "v", "EX", "1000")
		}
		c.Do("MGET", "1", "2", "none")
		for shard := range f.shards {
			f.dialShard(shard).Expect(ok, "CONFIG", "SET", "maxmemory", "100mb")
		}
		f.dialShard(2).Expect(ok, "CONFIG", "SET", "maxmemory-policy", "allkeys-lru")

		info := resp.InfoFields(c.Do("INFO").String())
		for field, want := range map[string]string{
			"redis_version": "7.2.0", "redis_mode": "standalone", "role": "master", "loading": "0", "cluster_enabled": "0",
			"maxmemory_policy": "allkeys-lru", "maxmemory": "419430400", "keyspace_hits": "2", "keyspace_misses": "1",
			"connected_clients": "1", "run_id": infoField(f.dial(), "server", "run_id"),
		} {
			if info[field] != want || want == "" {
				t.Errorf("%s is %q, want %q", field, info[field], want)
			}
		}
		if !strings.HasPrefix(info["db0"], "keys=40,expires=40,") || !strings.HasPrefix(infoField(c, "commandstats", "cmdstat_set"), "calls=40,") {
			t.Errorf("wrong counts in %v", info)
		}
		c.Expect(array("maxmemory", "419430400"), "CONFIG", "GET", "maxmemory")

		f.relays[0].Down()
		if answering := infoField(c, "default", "keyway_shards_answering"); answering != "3" {
			t.Errorf("%s shards answer, want 3", answering)
		}
	})
}

func TestConfigGetHidesTheShardsSecrets(t *testing.T) {
	t.Parallel()
	protected := func(t testing.TB) string {
		return testkit.StartRedis(t, "--requirepass", "hunter2", "--masterauth", "hunter2").Addr
	}
	f := start(t, protected, withShards(1), withConfig(func(pool *conf.Pool) { pool.ShardPassword = "hunter2" }))
	settings := f.dial().Do("CONFIG", "GET", "*")
	if port, _ := settings.Field("port"); strings.Contains(string(settings.Raw), "hunter2") || !strings.HasSuffix(f.address(), ":"+port.String()) {
		t.Errorf("got %q", settings.Raw)
	}
}

func TestCommandsThatWouldDamageAShardAreRefused(t *testing.T) {
	t.Parallel()
	f := start(t, stockRedis, withShards(1))
	c := f.dial()
	for _, line := range []string{
		"SHUTDOWN NOSAVE", "REPLICAOF NO ONE", "SLAVEOF NO ONE", "DEBUG SLEEP 0", "CONFIG SET maxmemory 1", "CONFIG REWRITE",
		"MIGRATE 127.0.0.1 1 k 0 1", "PSYNC ? -1", "SYNC", "REPLCONF ACK 0", "FAILOVER", "MODULE LOAD x", "SAVE",
		"CLIENT PAUSE 1000", "ACL SETUSER default off", "SCRIPT DEBUG yes", "CLIENT NO-TOUCH ON",
	} {
		c.ExpectError(words(line), "refused by Keyway")
	}
	if sent := f.stats().Shards[0].Requests; sent != 0 {
		t.Errorf("%d requests reached the shard", sent)
	}
}

func TestMonitorShowsEveryLoopsCommandsAsText(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore)
	monitor, c := f.dial(), f.dial()
	monitor.Expect(ok, "MONITOR")
	c.Do("MSET", "a", "line\r\nbreak\xff", "b", `"`)
	c.Do("AUTH", "default", "secret")
	for _, want := range []string{`"MSET" "a" "line\r\nbreak\xff" "b" "\""`, `"AUTH" "(redacted)" "(redacted)"`} {
		pattern := `^\d+\.\d{6} \[0 ` + c.LocalAddr().String() + `\] ` + regexp.QuoteMeta(want) + `$`
		if line := monitor.Receive().String(); !regexp.MustCompile(pattern).MatchString(line) {
			t.Errorf("got %s, want %s", line, want)
		}
	}
}

func TestTheSlowLogKeepsTheStartOfSlowCommands(t *testing.T) {
	t.Parallel()
	c := start(t, ownStore).dial()
	c.Expect(ok, "CLIENT", "SETNAME", "me")
	c.Expect(ok, "CONFIG", "SET", "slowlog-log-slower-than", "0", "slowlog-max-len", "3")
	c.Do("GET", "dropped")
	c.Do("SET", "k", strings.Repeat("v", 100), "EX", "10")
	c.Do("AUTH", "secret")
	c.Do("GET", "k")
	entries := c.Do("SLOWLOG", "GET").Elements
	if len(entries) != 3 || string(entries[1].Elements[3].Raw) != array("AUTH", "(redacted)") ||
		string(entries[0].Elements[3].Raw) != array("GET", "k") || entries[0].Elements[5].String() != "me" {
		t.Fatalf("got %q", entries)
	}
	want := array("SET", "k", strings.Repeat("v", 70)+"... (30 more bytes)", "... (2 more arguments)")
	if got := string(entries[2].Elements[3].Raw); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	c.SendRaw("CONFIG SET slowlog-log-slower-than -1\r\nSLOWLOG RESET\r\nSLOWLOG LEN\r\n")
	c.ExpectReplies(ok, ok, integer(0))
}

func TestWaitCountsReplicasThatHaveTheClientsWrites(t *testing.T) {
	t.Parallel()
	primary := testkit.StartRedis(t, "--repl-diskless-sync-delay", "0")
	feed := testkit.NewRelay(t, primary.Addr)
	host, port, _ := strings.Cut(feed.Addr, ":")
	testkit.StartRedis(t, "--replicaof", host, port)
	c := start(t, func(testing.TB) string { return primary.Addr }, withShards(1)).dial()
	c.Expect(ok, "SET", "k", "1")
	c.Expect(integer(1), "WAIT", "1", "0")
	feed.Stall()
	c.Expect(ok, "SET", "k", "2")
	c.Expect(integer(0), "WAIT", "1", "50")
}

func TestBadConnectionOptionsAreRefusedAsRedisDoes(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		sameAsRedis(t, kind, `
			CLIENT TRACKING ON REDIRECT 0
			CLIENT TRACKING ON REDIRECT 99999 NOSUCH
			CLIENT TRACKING ON REDIRECT 99999 REDIRECT 99998
			HELLO 2 "no\x00such"`)
	})
}
