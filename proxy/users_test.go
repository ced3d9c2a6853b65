package proxy_test

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
	"keyway/proxy"
)

const (
	everyRight = "~* &* +@all"
	pong       = "+PONG\r\n"
)

// user has its name as its password.
func user(name, rules string) conf.User {
	return conf.User{Name: name, Rules: Words(rules), Password: name}
}

func withUsers(users ...conf.User) Option {
	return WithConfig(func(pool *conf.Pool) { pool.Security.Users = users })
}

// reloadWith applies options to the running proxy.
func reloadWith(f *Fixture, options ...Option) {
	f.T.Helper()
	for _, apply := range options {
		apply(f)
	}
	if err := f.Server.Reload([]proxy.Pool{f.Pool()}); err != nil {
		f.T.Fatal(err)
	}
}

func dialAs(f *Fixture, name string) *testkit.Conn {
	c := f.Dial()
	c.Expect(OK, "AUTH", name, name)
	return c
}

func TestUsersGetTheRepliesThatRedisGives(t *testing.T) {
	t.Parallel()
	f, redis := Start(t, OwnStore, withUsers(user("u", ""))), StockRedis(t)
	admin, ours, theirs := testkit.Dial(t, redis), dialAs(f, "u"), testkit.Dial(t, redis)
	admin.Expect(OK, "ACL", "SETUSER", "u", "on", ">u")
	theirs.Expect(OK, "AUTH", "u", "u")

	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	setRules := func(rules string) {
		admin.Expect(OK, slices.Concat(Words("ACL SETUSER u reset on >u"), Words(rules))...)
		reloadWith(f, withUsers(user("u", rules)))
	}
	changeRules := func() {
		rules := "+@all"
		for range 1 + random.IntN(5) {
			rules += " " + pick("~a*", "~a*", "%R~b*", "%W~b*", "%R~*", "~*1", "&a*", "&[ab]1", "&?2", "-@write", "-mget", "-@set", "-exec")
		}
		setRules(rules + pick("", "", " (+@read ~b*)", " allkeys"))
	}
	seen := map[string]int{}
	kinds := regexp.MustCompile(`run the|access a key|access a channel|touch the specified|execute the command|one of the channels|option of SORT|EXECABORT|QUEUED|\+OK`)
	compare := func(line string) {
		t.Helper()
		got, want := ours.Do(Words(line)...).Raw, theirs.Do(Words(line)...).Raw
		if string(got) != string(want) {
			t.Fatalf("%s, as %s:\n got %q\nwant %q", line, admin.Do("ACL", "LIST").Elements[1], got, want)
		}
		for _, kind := range kinds.FindAllString(string(want), -1) {
			seen[kind]++
		}
	}
	// K becomes any key, and T one with the tag that a transaction needs.
	fill := func(shape string) string {
		return regexp.MustCompile(`\b[KT]`).ReplaceAllStringFunc(shape, func(mark string) string {
			return pick("a", "a", "b") + map[string]string{"K": "", "T": "{t}"}[mark] + pick("1", "2")
		})
	}
	together := []string{"get T", "set T 1", "mset T 2 T 3", "rpush Tl 1", "sort Tl by a{t}*", "sort Tl get #", "sort Tl by nosort store Tl", "publish K m"}
	anywhere := append([]string{
		"mget K K K", "mset K 1 K 2", "del K K", "exists K K", "sadd Ks m", "sunion Ks Ks", "sinterstore Ks Ks Ks", "copy K Kc replace", "acl whoami",
	}, together...)
	for range 150 {
		changeRules()
		for range 8 {
			compare(fill(pick(anywhere...)))
		}
		compare("multi")
		for range 2 {
			compare(fill(pick(together...)))
		}
		if random.IntN(2) == 0 {
			changeRules()
		}
		compare("exec")
	}
	setRules(everyRight)
	for _, line := range []string{"multi", "set k v", "publish c m", "get k"} {
		compare(line)
	}
	setRules("%R~* +@all")
	for _, line := range []string{"exec", "acl genpass 0", "acl genpass 4097", "acl genpass x", "acl genpass 1 2"} {
		compare(line)
	}
	for line, digits := range map[string]int{"acl genpass": 64, "acl genpass 9": 3} {
		if password := ours.Do(Words(line)...).String(); len(password) != digits || strings.Trim(password, "0123456789abcdef") != "" {
			t.Errorf("%s gave %q", line, password)
		}
	}
	if len(seen) != strings.Count(kinds.String(), "|")+1 {
		t.Errorf("some kind of reply never came: %v", seen)
	}
}

func TestTheRulesFollowAClientThroughAuthHelloAndReset(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithShards(1), withUsers(conf.User{Name: "default", Rules: Words("nopass ~* +get")}, user("root", everyRight), user("gone", "off +@all")))
	c := f.Dial()
	for _, logIn := range []string{"AUTH root root", "HELLO 2 AUTH root root"} {
		c.ExpectError(Words("SET k v"), "NOPERM User default")
		c.Do(Words(logIn)...)
		c.ExpectError(Words("AUTH gone gone"), "WRONGPASS")
		c.Expect(OK, "SET", "k", "v")
		if info := c.Do("CLIENT", "INFO").String(); !strings.Contains(info, " user=root ") {
			t.Errorf("CLIENT INFO gave %q", info)
		}
		c.Do("RESET")
	}
	root := dialAs(f, "root")
	root.Expect(Array("default", "gone", "root"), "ACL", "USERS")
	root.Expect(Integer(1), "CLIENT", "KILL", "USER", "default")
	c.ExpectClosed()
	if stats := f.Stats(); stats.Denied != 2 || stats.AuthFailures != 2 {
		t.Errorf("%d commands are counted as denied, and %d logins as failed", stats.Denied, stats.AuthFailures)
	}
}

func TestListingUsersTurnsTheDefaultOneOff(t *testing.T) {
	t.Parallel()
	c := Start(t, OwnStore, WithShards(1), withUsers(user("app", everyRight))).Dial()
	c.ExpectError(Words("GET k"), "NOAUTH")
	c.ExpectError(Words("AUTH default any"), "WRONGPASS")
	c.ExpectError([]string{"AUTH", "app", strings.Repeat("x", 17<<10)}, "unauthenticated")
	c.ExpectClosed()
}

func TestHotKeysGiveNoWayAroundARule(t *testing.T) {
	t.Parallel()
	OverBothModes(t, func(t *testing.T, mode hotkey.Mode) {
		f := Start(t, OwnStore, WithLoops(1), WithHotKeys(hotkey.Settings{Mode: mode}), withUsers(user("root", everyRight), user("app", "~a* ~__* +@all")))
		root, app := dialAs(f, "root"), dialAs(f, "app")
		root.Expect(OK, "SET", "star", "v")
		f.Pin("star")
		f.AwaitRelief(root, Bulk("v"), "GET", "star")
		app.ExpectError(Words("GET star"), "NOPERM")
		app.ExpectError(Words("MGET a star"), "NOPERM")
		app.Expect(OK, "SELECT", "15")
		app.Expect(Array(), "KEYS", "*")
		app.Expect("$-1\r\n", "RANDOMKEY")
		reloadWith(f, WithConfig(func(pool *conf.Pool) { pool.Security.DenyCommands = []string{"get"} }))
		root.ExpectError(Words("GET star"), "deny_commands")
	})
}

func TestAReloadReachesClientsThatAreConnected(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithShards(2), withUsers(user("app", everyRight), user("removed", everyRight), user("off", everyRight)))
	doing := func(line string) *testkit.Conn {
		c := dialAs(f, "app")
		if err := c.Do(Words(line)...).Err(); err != nil {
			t.Fatal(err)
		}
		return c
	}
	plain, listener, blocked, guest := doing("SET b v"), doing("SUBSCRIBE a"), doing("PING"), f.Dial()
	guest.ExpectError(Words("PING"), "NOAUTH")
	blocked.Send("BLPOP", "b:queue", "0")
	f.AwaitRequests("blpop", 1)
	losers := []*testkit.Conn{dialAs(f, "removed"), dialAs(f, "off"), doing("PSUBSCRIBE b*"), doing("CLIENT TRACKING ON BCAST"), doing("MONITOR")}

	reloadWith(f, withUsers(user("app", "~a* &a +@all -monitor -client|tracking"), user("off", "off "+everyRight)))
	plain.ExpectError(Words("GET b"), "NOPERM")
	ExpectError(t, blocked.Receive(), "UNBLOCKED")
	plain.Expect(Integer(1), "PUBLISH", "a", "m")
	listener.ExpectReplies(Array("message", "a", "m"))
	guest.ExpectError(Words("PING"), "NOAUTH")
	for _, c := range losers {
		c.ExpectClosed()
	}
	reloadWith(f, withUsers(user("app", everyRight)))
	plain.Expect(Bulk("v"), "GET", "b")
}

func TestAMisspeltAuthShowsNoPassword(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithShards(1))
	monitor, c := f.Dial(), f.Dial()
	c.Expect(OK, "CONFIG", "SET", "slowlog-log-slower-than", "0")
	monitor.Expect(OK, "MONITOR")
	c.Do("AUHT", "hunter2")
	for _, shown := range []string{monitor.Receive().String(), string(c.Do("SLOWLOG", "GET").Raw)} {
		if !strings.Contains(shown, "AUHT") || strings.Contains(shown, "hunter2") {
			t.Errorf("got %q", shown)
		}
	}
}

func TestProtectedModeServesOnlyLoopbackUntilThereIsAPassword(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithShards(1), WithConfig(func(pool *conf.Pool) { pool.Listen = TCP(testkit.OwnOuterHost(t) + ":0") }))
	refused := f.Dial()
	ExpectError(t, refused.Receive(), "DENIED", "password", "protected_mode: false")
	refused.ExpectClosed()

	reloadWith(f, WithConfig(func(pool *conf.Pool) { pool.Password = "default" }))
	admitted := dialAs(f, "default")
	reloadWith(f, WithConfig(func(pool *conf.Pool) { pool.Password = "" }))
	admitted.ExpectClosed()

	reloadWith(f, WithConfig(func(pool *conf.Pool) { pool.Security.Unprotected = true }))
	f.Dial().Expect(pong, "PING")
	Start(t, OwnStore, WithShards(1), WithConfig(func(pool *conf.Pool) { pool.Listen, pool.Twemproxy = f.Config.Listen, true })).Dial().Expect(pong, "PING")
}

func TestAGuestThatReadsNoRepliesIsDisconnected(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithShards(1), withUsers(user("app", everyRight)))
	sent := SendInBackground(f.Dial(), strings.Repeat("HELLO\r\n", 500_000))
	testkit.Eventually(t, "it is disconnected", func() bool { return f.Stats().ClientErrors > 0 })
	<-sent
}
