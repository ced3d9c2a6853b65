package scripts_test

import (
	"strings"
	"testing"

	"keyway/conf"
	"keyway/internal/redis/command"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

// overEveryPool runs a test where the proxy can evaluate scripts, and where it can only have them checked.
func overEveryPool(t *testing.T, edit func(*conf.Pool), test func(*testing.T, *Fixture)) {
	t.Parallel()
	for name, option := range map[string]Option{"four shards": WithShards(4), "one shard": WithShards(1), "no claims": WithoutCrossShardWrites} {
		t.Run(name, func(t *testing.T) {
			OverBothKinds(t, func(t *testing.T, kind ShardKind) {
				f := Start(t, kind, option, WithConfig(edit))
				test(t, f)
			})
		})
	}
}

// disguises are ways to call the command in ARGV with the other arguments.
var disguises = []string{
	`return redis.call(unpack(ARGV))`,
	`local r = redis return r.pcall(ARGV[1]:lower(), unpack(ARGV, 2))`,
	`local _, failure = pcall(redis.call, unpack(ARGV)) return {err = failure}`,
	`redis.call('SET', KEYS[1], 'v') return redis.call(unpack(ARGV))`,
}

func TestDeniedCommandsAreDeniedInScripts(t *testing.T) {
	deny := func(pool *conf.Pool) { pool.Security.DenyCommands = []string{"flushall", "xgroup|destroy", "append"} }
	overEveryPool(t, deny, func(_ *testing.T, f *Fixture) {
		c := f.Dial()
		Fill(c, "k", 20)
		c.ExpectError(eval(`return redis.call('FLUSHALL')`, "0"), "NOPERM", "deny_commands")
		c.ExpectError(eval(`return redis.call('APPEND', KEYS[1], 'x')`, "1 k0"), "NOPERM", "deny_commands")
		c.Expect(Integer(7), eval(`if ARGV[1] then redis.call('APPEND', KEYS[1], 'x') end return 7`, "1 k0")...)
		for _, script := range disguises {
			c.ExpectError(eval(script, "1 {t} FLUSHALL"), "deny_commands")
			c.ExpectError(eval(script, "1 {t} XGROUP Destroy {t}s g"), "deny_commands")
		}
		c.Expect(OK, eval(disguises[0], "1 {t} XGROUP CREATE {t}s g $ MKSTREAM")...)
		c.Do("FUNCTION", "LOAD", Library(`return redis.call('FLUSHALL')`))
		c.ExpectError(Words("FCALL f 0"), "deny_commands")
		c.Expect(Integer(22), "DBSIZE")
		f.ExpectNoStrays()
	})
}

func TestAFunctionThatItsTransactionReplacesIsJudgedByItsNewSource(t *testing.T) {
	overEveryPool(t, func(pool *conf.Pool) { pool.Security.DenyCommands = []string{"append"} }, func(t *testing.T, f *Fixture) {
		c := f.Dial()
		c.Expect(Bulk("lib"), "FUNCTION", "LOAD", Library(`return 1`))
		c.Expect(Integer(1), Words("FCALL f 1 k")...)
		c.Expect(OK, "MULTI")
		for _, body := range []string{`return redis.call('APPEND', keys[1], 'x')`, `return redis.call('SET', 'stray', 'v')`} {
			c.Expect(Queued, "FUNCTION", "LOAD", "REPLACE", Library(body))
			c.Expect(Queued, Words("FCALL f 1 k")...)
		}
		results := c.Do("EXEC")
		ExpectError(t, results.At(1), "deny_commands")
		c.Expect(Integer(0), "EXISTS", "k")
		if f.Config.CrossShardWrites {
			c.Expect(Bulk("v"), "GET", "stray")
		} else {
			ExpectError(t, results.At(3), "CROSSSLOT", `"stray"`)
		}
		f.ExpectNoStrays()
	})
}

func withApp(rules string) func(*conf.Pool) {
	return func(pool *conf.Pool) {
		pool.Security.Users = []conf.User{{Name: "app", Password: "app", Rules: Words(rules)}}
	}
}

func TestAUsersRulesHoldInScripts(t *testing.T) {
	overEveryPool(t, withApp("~app:* &news +@all -del"), func(_ *testing.T, f *Fixture) {
		c := f.Dial()
		c.Expect(OK, "AUTH", "app", "app")
		c.Expect(Integer(1), eval(`return redis.call('INCR', KEYS[1])`, "1 app:n")...)
		c.Expect(Integer(1), eval(disguises[0], "1 app:{t} INCR app:{t}n")...)
		c.ExpectError(eval(`return 1`, "1 secret"), "NOPERM")
		c.ExpectError(eval(`return redis.call('GET', 'secret{t}')`, "1 app:{t}"), "ACL failure", "access a key")
		for _, script := range disguises {
			c.ExpectError(eval(script, "1 app:{t} GET secret{t}"), "ACL failure", "access a key")
			c.ExpectError(eval(script, "1 app:{t} DEL app:{t}n"), "ACL failure", "'del'")
			c.ExpectError(eval(script, "1 app:{t} PUBLISH other m"), "ACL failure")
			c.ExpectError(eval(script, "1 app:{t} SORT app:{t}l GET secret{t}*"), "ACL")
		}
		f.ExpectNoStrays()
	})
}

// Redis finds a name with a NUL whenever its hash falls into the right bucket, so the scripts try many.
func TestANULInACommandsNameDoesNotGetRoundTheRules(t *testing.T) {
	deny := func(pool *conf.Pool) { pool.Security.DenyCommands = []string{"append", "xgroup|destroy"} }
	overEveryPool(t, deny, func(_ *testing.T, f *Fixture) {
		c := f.Dial()
		c.Expect(OK, Words("XGROUP CREATE {t}s g $ MKSTREAM")...)
		for _, call := range []string{`'append\0' .. i, KEYS[1], 'x'`, `'xgroup', 'destroy\0' .. i, '{t}s', 'g'`} {
			c.Do(eval(`for i = 1, 20000 do if not redis.pcall(`+call+`).err then break end end`, "1 {t}k")...)
		}
		c.Expect(Integer(0), "EXISTS", "{t}k")
		c.ExpectError(Words("XGROUP CREATE {t}s g $"), "BUSYGROUP")
	})
}

func TestANULInAnOptionDoesNotHideAKeyFromAUsersRules(t *testing.T) {
	overEveryPool(t, withApp("~app:* +@all"), func(_ *testing.T, f *Fixture) {
		c := f.Dial()
		c.Expect(OK, "AUTH", "app", "app")
		c.Expect(Integer(1), "RPUSH", "app:{t}l", "1")
		for _, call := range []string{
			"SORT app:{t}l GET\x00 secret{t}*", "SORT_RO app:{t}l by\x00x secret{t}*", "SORT app:{t}l STORE\x00 secret{t}",
			"GEORADIUS app:{t}g 0 0 1 km STOREDIST\x00 secret{t}", "GEORADIUS app:{t}g 0 0 1 km STORE app:{t}d STORE\x00 secret{t}",
			"XREAD COUNT\x00 1 STREAMS\x00 secret{t} 0",
		} {
			c.ExpectError(Words(call), "permissions")
			c.ExpectError(eval(disguises[0], "1 app:{t} "+call), "ACL")
		}
	})
}

func TestAUsersScriptsAnswerAsOnRedis(t *testing.T) {
	t.Parallel()
	const rules = "~a?c %R~r* &news +@all -del (+del ~d* +eval)"
	got, want := Start(t, OwnStore, WithConfig(withApp(rules))).Dial(), testkit.Dial(t, StockRedis(t))
	want.Expect(OK, append(Words("ACL SETUSER app on >app"), Words(rules)...)...)
	got.Expect(OK, "AUTH", "app", "app")
	want.Expect(OK, "AUTH", "app", "app")
	for _, script := range []string{disguises[0], disguises[1], `return redis.acl_check_cmd(unpack(ARGV))`} {
		for _, call := range []string{"INCR abc", "INCR abbc", "GET r1", "SET r1 v", "DEL abc", "DEL d1", "MGET abc x", "PUBLISH news m", "PUBLISH other m", "NOSUCH"} {
			if got, want := got.Do(eval(script, "0 "+call)...).Raw, want.Do(eval(script, "0 "+call)...).Raw; string(got) != string(want) {
				t.Errorf("%s with %s:\n got %q\nwant %q", script, call, got, want)
			}
		}
	}
}

// Redis 7.2 reads past the arguments of some such calls, so only those that it answers reliably are compared.
func TestAScriptMayAskForItsRightsWithAnyNumberOfArguments(t *testing.T) {
	t.Parallel()
	const asks = `return tostring(redis.acl_check_cmd(unpack(ARGV)))`
	for rules, calls := range map[string][]string{
		"~* &* +@all":          {"SELECT", "SELECT 0 0", "MOVE", "MOVE a", "COPY a", "SWAPDB", "GET", "CONFIG"},
		"~a* &news +@all -del": {"SELECT", "GET a x", "GET x a", "SET a", "SET x", "MOVE a", "MOVE x", "DEL", "PUBLISH news", "PUBLISH other"},
	} {
		got, want := Start(t, OwnStore, WithConfig(withApp(rules))).Dial(), testkit.Dial(t, StockRedis(t))
		want.Expect(OK, append(Words("ACL SETUSER app on >app"), Words(rules)...)...)
		got.Expect(OK, "AUTH", "app", "app")
		want.Expect(OK, "AUTH", "app", "app")
		for _, call := range calls {
			words := eval(asks, "2 a1 a2 "+call)
			got.Expect(string(want.Do(words...).Raw), words...)
		}
		for spec := range command.All() {
			for count := range 6 {
				if reply := got.Do(eval(asks, "2 a1 a2 "+spec.Title()+strings.Repeat(" a", count))...); reply.Err() != nil && spec.Subcommands == nil && !spec.Flags.Has(command.Newer|command.Module) {
					t.Errorf("%s with %d arguments: %s", spec.Name, count, reply)
				}
			}
		}
	}
}

func TestAScriptKeepsToItsPoolsDatabase(t *testing.T) {
	overEveryPool(t, func(pool *conf.Pool) { pool.Database = 2 }, func(_ *testing.T, f *Fixture) {
		c := f.Dial()
		for _, call := range []string{"SELECT 1", "MOVE {t} 1", "COPY {t} {t}2 DB 1", "COPY {t} {t}2 DB\x00 1", "SWAPDB 0 1", "FLUSHALL"} {
			c.ExpectError(eval(disguises[3], "1 {t} "+call), "ERR")
		}
		c.Expect(Integer(1), eval(disguises[3], "1 {t} INCR {t}n")...)
		c.Expect(Integer(2), "DBSIZE")
		f.ExpectNoStrays()
	})
}
