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
	"keyway/proxy"
)

const (
	everyRight = "~* &* +@all"
	pong       = "+PONG\r\n"
)

// user has its name as its password.
func user(name, rules string) conf.User {
	return conf.User{Name: name, Rules: words(rules), Password: name}
}

func withUsers(users ...conf.User) option {
	return withConfig(func(pool *conf.Pool) { pool.Security.Users = users })
}

func (f *fixture) dialAs(name string) *testkit.Conn {
	c := f.dial()
	c.Expect(ok, "AUTH", name, name)
	return c
}

// reloadWith applies options to the running proxy.
func (f *fixture) reloadWith(options ...option) {
	f.t.Helper()
	for _, apply := range options {
		apply(f)
	}
	if err := f.server.Reload([]proxy.Pool{f.pool()}); err != nil {
		f.t.Fatal(err)
	}
}

func TestUsersGetTheRepliesThatRedisGives(t *testing.T) {
	t.Parallel()
	f, redis := start(t, ownStore, withCrossShardWrites, withUsers(user("u", ""))), stockRedis(t)
	admin, ours, theirs := testkit.Dial(t, redis), f.dialAs("u"), testkit.Dial(t, redis)
	admin.Expect(ok, "ACL", "SETUSER", "u", "on", ">u")
	theirs.Expect(ok, "AUTH", "u", "u")

	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	setRules := func(rules string) {
		admin.Expect(ok, slices.Concat(words("ACL SETUSER u reset on >u"), words(rules))...)
		f.reloadWith(withUsers(user("u", rules)))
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
		got, want := ours.Do(words(line)...).Raw, theirs.Do(words(line)...).Raw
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
		if password := ours.Do(words(line)...).String(); len(password) != digits || strings.Trim(password, "0123456789abcdef") != "" {
			t.Errorf("%s gave %q", line, password)
		}
	}
	if len(seen) != strings.Count(kinds.String(), "|")+1 {
		t.Errorf("some kind of reply never came: %v", seen)
	}
}

func TestTheRulesFollowAClientThroughAuthHelloAndReset(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withShards(1), withUsers(conf.User{Name: "default", Rules: words("nopass ~* +get")}, user("root", everyRight), user("gone", "off +@all")))
	c := f.dial()
	for _, logIn := range []string{"AUTH root root", "HELLO 2 AUTH root root"} {
		c.ExpectError(words("SET k v"), "NOPERM User default")
		c.Do(words(logIn)...)
		c.ExpectError(words("AUTH gone gone"), "WRONGPASS")
		c.Expect(ok, "SET", "k", "v")
		if info := c.Do("CLIENT", "INFO").String(); !strings.Contains(info, " user=root ") {
			t.Errorf("CLIENT INFO gave %q", info)
		}
		c.Do("RESET")
	}
	root := f.dialAs("root")
	root.Expect(array("default", "gone", "root"), "ACL", "USERS")
	root.Expect(integer(1), "CLIENT", "KILL", "USER", "default")
	c.ExpectClosed()
	if stats := f.stats(); stats.Denied != 2 || stats.AuthFailures != 2 {
		t.Errorf("%d commands are counted as denied, and %d logins as failed", stats.Denied, stats.AuthFailures)
	}
}

func TestListingUsersTurnsTheDefaultOneOff(t *testing.T) {
	t.Parallel()
	c := start(t, ownStore, withShards(1), withUsers(user("app", everyRight))).dial()
	c.ExpectError(words("GET k"), "NOAUTH")
	c.ExpectError(words("AUTH default any"), "WRONGPASS")
	c.ExpectError([]string{"AUTH", "app", strings.Repeat("x", 17<<10)}, "unauthenticated")
	c.ExpectClosed()
}

func TestARestrictedUserRunsScriptsOnlyIfTheyAreNamed(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withShards(1), withUsers(user("app", "~a* &* +@all"), user("trusted", "~a* +@all +eval")))
	f.dialAs("app").ExpectError([]string{"EVAL", "return redis.call('GET', 'b')", "0"}, "NOPERM", "+eval")
	trusted := f.dialAs("trusted")
	trusted.Expect(integer(1), "EVAL", "return 1", "1", "a")
	trusted.ExpectError([]string{"EVAL", "return 1", "1", "b"}, "NOPERM")
}

func TestHotKeysGiveNoWayAroundARule(t *testing.T) {
	t.Parallel()
	overBothModes(t, func(t *testing.T, mode hotkey.Mode) {
		f := start(t, ownStore, withLoops(1), withHotKeys(hotkey.Settings{Mode: mode}), withUsers(user("root", everyRight), user("app", "~a* ~__* +@all")))
		root, app := f.dialAs("root"), f.dialAs("app")
		root.Expect(ok, "SET", "star", "v")
		f.pin("star")
		f.awaitRelief(root, bulk("v"), "GET", "star")
		app.ExpectError(words("GET star"), "NOPERM")
		app.ExpectError(words("MGET a star"), "NOPERM")
		if mode == hotkey.Split {
			app.ExpectError(words("SELECT 15"), "ERR")
			app.ExpectError(words("SWAPDB 0 15"), "ERR")
		}
		f.reloadWith(withConfig(func(pool *conf.Pool) { pool.Security.DenyCommands = []string{"get"} }))
		root.ExpectError(words("GET star"), "deny_commands")
	})
}

func TestAReloadReachesClientsThatAreConnected(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withShards(2), withUsers(user("app", everyRight), user("removed", everyRight), user("off", everyRight)))
	doing := func(line string) *testkit.Conn {
		c := f.dialAs("app")
		if err := c.Do(words(line)...).Err(); err != nil {
			t.Fatal(err)
		}
		return c
	}
	plain, listener, blocked, guest := doing("SET b v"), doing("SUBSCRIBE a"), doing("PING"), f.dial()
	guest.ExpectError(words("PING"), "NOAUTH")
	blocked.Send("BLPOP", "b:queue", "0")
	f.awaitRequests("blpop", 1)
	losers := []*testkit.Conn{f.dialAs("removed"), f.dialAs("off"), doing("PSUBSCRIBE b*"), doing("CLIENT TRACKING ON BCAST"), doing("MONITOR")}

	f.reloadWith(withUsers(user("app", "~a* &a +@all -monitor -client|tracking"), user("off", "off "+everyRight)))
	plain.ExpectError(words("GET b"), "NOPERM")
	expectError(t, blocked.Receive(), "UNBLOCKED")
	plain.Expect(integer(1), "PUBLISH", "a", "m")
	listener.ExpectReplies(array("message", "a", "m"))
	guest.ExpectError(words("PING"), "NOAUTH")
	for _, c := range losers {
		c.ExpectClosed()
	}
	f.reloadWith(withUsers(user("app", everyRight)))
	plain.Expect(bulk("v"), "GET", "b")
}

func TestAMisspeltAuthShowsNoPassword(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withShards(1))
	monitor, c := f.dial(), f.dial()
	c.Expect(ok, "CONFIG", "SET", "slowlog-log-slower-than", "0")
	monitor.Expect(ok, "MONITOR")
	c.Do("AUHT", "hunter2")
	for _, shown := range []string{monitor.Receive().String(), string(c.Do("SLOWLOG", "GET").Raw)} {
		if !strings.Contains(shown, "AUHT") || strings.Contains(shown, "hunter2") {
			t.Errorf("got %q", shown)
		}
	}
}

func TestProtectedModeServesOnlyLoopbackUntilThereIsAPassword(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withShards(1), withConfig(func(pool *conf.Pool) { pool.Listen = tcp(testkit.OwnOuterHost(t) + ":0") }))
	refused := f.dial()
	expectError(t, refused.Receive(), "DENIED", "password", "protected_mode: false")
	refused.ExpectClosed()

	f.reloadWith(withConfig(func(pool *conf.Pool) { pool.Password = "default" }))
	admitted := f.dialAs("default")
	f.reloadWith(withConfig(func(pool *conf.Pool) { pool.Password = "" }))
	admitted.ExpectClosed()

	f.reloadWith(withConfig(func(pool *conf.Pool) { pool.Security.Unprotected = true }))
	f.dial().Expect(pong, "PING")
	start(t, ownStore, withShards(1), withConfig(func(pool *conf.Pool) { pool.Listen, pool.Twemproxy = f.config.Listen, true })).dial().Expect(pong, "PING")
}

func TestAGuestThatReadsNoRepliesIsDisconnected(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withShards(1), withUsers(user("app", everyRight)))
	sent := sendInBackground(f.dial(), strings.Repeat("HELLO\r\n", 500_000))
	testkit.Eventually(t, "it is disconnected", func() bool { return f.stats().ClientErrors > 0 })
	<-sent
}
