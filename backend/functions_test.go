package backend_test

import (
	"strings"
	"testing"

	"keyway/internal/redis/rdb"
	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

func library(name, code string) string { return "#!lua name=" + name + "\n" + code }

func libraryWith(name, function, body string) string {
	return library(name, "redis.register_function('"+function+"', function(keys, args) "+body+" end)")
}

func TestLibrariesLoadAsInRedis(t *testing.T) {
	t.Parallel()
	const register, callback = "redis.register_function", "callback = function() return 1 end"
	sources := []string{
		"", "return 1", "#!lua name=a", "#!lua\n", "#!js name=a\n", "#! name=a\n", "#!lua name=\n", "#!lua name=a-b\n", "#!js name=a-b\n",
		"#!lua name=a name=b\n", "#!lua name=a x=1\n", "#!lua x\n", "#!lua name=\"a\n", "#!LUA NAME=\"a\"\n" + register + "('f', function() end)",
	}
	for _, code := range []string{
		"", "return +", "error('x')", "x = 1", "redis.x = 1", "redis.call('ping')", "local s = string", "local x x()", "while true do end",
		"redis.log(redis.LOG_DEBUG, redis.REDIS_VERSION_NUM)", "local s = ('a'):upper()",
		register + "()", register + "('f')", register + "('f', 1)", register + "({}, function() end)", register + "('f', function() end, 1)",
		register + "('', function() end)", register + "('a b', function() end)", register + "(7, function() return 7 end)",
		register + "('f', function() end) " + register + "('f', function() end)",
		register + "{}", register + "{1}", register + "{[true] = 1}", register + "{function_name = 'f'}", register + "{" + callback + "}",
		register + "{function_name = {}}", register + "{callback = 1}", register + "{description = {}}", register + "{flags = 1}",
		register + "{flags = {'nosuch'}}", register + "{flags = {1}}", register + "{other = 1}",
		register + "{Function_Name = 'f', description = '', flags = {'ALLOW-STALE', 'no-writes'}, " + callback + "}",
		register + "{function_name = 'f', description = 'text', flags = {}, " + callback + "}",
		"local n = 0 " + register + "('f', function() n = n + 1 return n end)",
		"local r = redis " + register + "('f', function() r.register_function('g', function() end) end)",
		"local r = redis " + register + "('f', function() return r.call('ping') end)",
	} {
		sources = append(sources, library("a", code))
	}
	for _, body := range []string{
		"return {keys, args}", "return KEYS", "x = 1", "error('x')", "\n\nreturn redis.call('nosuch')", "return redis.call('incr', keys[1])",
		"return {type(redis.register_function), type(redis.replicate_commands), type(redis.breakpoint), type(redis.sha1hex)}",
		"return cjson.encode({string.rep('a', 2), math.floor(1.5)})", "redis.setresp(3) return true", "return loadstring('return type(1)')()",
	} {
		sources = append(sources, libraryWith("a", "f", body))
	}
	both := startTwins(t, "3")
	for _, source := range sources {
		both.agree("FUNCTION", "LOAD", source)
		for _, request := range []string{"FCALL f 1 k v", "FCALL_RO F 0", "FUNCTION LIST WITHCODE", "FUNCTION STATS", "FUNCTION FLUSH"} {
			both.agree(strings.Fields(request)...)
		}
	}
}

func TestScriptingCommandsRefuseBadArgumentsAsRedisDoes(t *testing.T) {
	t.Parallel()
	inBothProtocols(t, func(both twins) {
		both.agree("FUNCTION", "LOAD", libraryWith("lib", "f", "return 1"))
		digest := both.redis.Do("SCRIPT", "LOAD", "return").String()
		for _, request := range []string{
			"EVAL return x", "EVAL return 1", "EVAL return -1", "EVAL return 0", "EVALSHA abc x", "EVALSHA " + digest + " x",
			"EVALSHA " + strings.ToUpper(digest) + " 0", "SCRIPT EXISTS x " + digest + " " + strings.ToUpper(digest),
			"SCRIPT FLUSH x", "SCRIPT FLUSH sync async", "SCRIPT FLUSH ASYNC", "EVALSHA " + digest + " 0",
			"SCRIPT KILL", "SCRIPT DEBUG no", "SCRIPT DEBUG x", "SCRIPT NOSUCH",
			"FCALL g x", "FCALL f x", "FCALL f 1", "FCALL f -1", "FUNCTION KILL", "FUNCTION DELETE LIB", "FUNCTION LOAD x y", "FUNCTION LOAD REPLACE",
			"FUNCTION LIST x", "FUNCTION LIST LIBRARYNAME", "FUNCTION LIST LIBRARYNAME L?b", "FUNCTION LIST LIBRARYNAME x", "FUNCTION LIST WITHCODE WITHCODE",
			"FUNCTION RESTORE x", "FUNCTION RESTORE x y", "FUNCTION RESTORE x flush y", "FUNCTION FLUSH x", "FUNCTION FLUSH sync x",
			"FLUSHALL", "FCALL f 0", "FUNCTION DELETE lib", "FCALL f 0", "FUNCTION DUMP",
		} {
			both.agree(strings.Fields(request)...)
		}
	})
}

func TestFunctionDumpsCrossBothWays(t *testing.T) {
	t.Parallel()
	both := startTwins(t, "2")
	both.agree("FUNCTION", "LOAD", libraryWith("one", "f", "return 1"+strings.Repeat(" --[[ compressible ]]", 50)))
	both.agree("FUNCTION", "LOAD", libraryWith("two", "g", "return 2"))
	fromRedis, fromStore := both.redis.Do("FUNCTION", "DUMP").String(), both.store.Do("FUNCTION", "DUMP").String()
	both.agree("FUNCTION", "FLUSH")
	both.redis.Expect(ok, "FUNCTION", "RESTORE", fromStore)
	both.store.Expect(ok, "FUNCTION", "RESTORE", fromRedis)
	both.store.Expect(":2\r\n", "FCALL", "g", "0")

	both.agree("SET", "k", "v")
	seal := func(sources ...string) string { return string(rdb.SealLibraries(sources)) }
	for _, payload := range []string{
		seal(libraryWith("two", "h", "return 3")), seal(libraryWith("three", "F", "return 4")), seal(),
		seal(libraryWith("four", "i", ""), "no library"), seal(libraryWith("five", "j", ""), libraryWith("five", "k", "")),
		fromStore[1:], both.redis.Do("DUMP", "k").String(),
	} {
		for _, policy := range []string{"APPEND", "REPLACE", "FLUSH"} {
			both.agree("FUNCTION", "RESTORE", fromRedis, "FLUSH")
			both.agree("FUNCTION", "RESTORE", payload, policy)
			for _, name := range []string{"one", "two", "three", "four", "five"} {
				both.agree("FUNCTION", "LIST", "LIBRARYNAME", name, "WITHCODE")
			}
		}
	}
}

func TestFullMemoryStopsScriptsAsInRedis(t *testing.T) {
	t.Parallel()
	both := startTwins(t, "2")
	both.agree("FUNCTION", "LOAD", libraryWith("lib", "f", "return 1"))
	both.agree("CONFIG", "SET", "maxmemory", "1")
	both.agree("FCALL", "f", "0")
	both.agree("FCALL_RO", "f", "0")
	for _, header := range []string{"", "#!lua\n", "#!lua flags=allow-oom\n", "#!lua flags=no-writes\n"} {
		for _, body := range []string{"return 1", "return redis.call('set', 'k', 'v')", "redis.call('del', 'k') return redis.call('set', 'k', 'v')"} {
			both.agree("EVAL", header+body, "0")
			both.agree("EVAL_RO", header+body, "0")
		}
	}
}

func TestAScriptsCommandsAreSeenLikeAnyOthers(t *testing.T) {
	t.Parallel()
	both := startTwins(t, "3")
	both.agree("CLIENT", "TRACKING", "on")
	both.agree("SUBSCRIBE", "channel")
	both.agree("EVAL", "redis.call('select', 1) return redis.call('get', 'read')", "1", "declared")
	both.agree("EVAL", "return redis.call('incr', 'n', 'x')", "0")
	both.agree("EVAL", "redis.call('rpush', 'list', 1) return redis.call('incr', 'list')", "0")
	both.agree("EVAL", "error('x')", "0")
	both.agree("INFO", "errorstats")
	writers := both.dialAgain()
	writers.agree("MSET", "declared", "1", "read", "1")
	both.agreeOnReply([]string{"the invalidation"})
	writers.agree("EVAL", "return redis.call('publish', 'channel', 'text')", "0")
	both.agreeOnReply([]string{"the message"})

	monitor := testkit.Dial(t, both.store.RemoteAddr().String())
	monitor.Expect(ok, "MONITOR")
	writers.agree("EVAL", "redis.call('get', 1)", "0")
	for _, want := range []string{`] "EVAL" "redis.call('get', 1)" "0"`, `[0 lua] "get" "1"`} {
		if line := monitor.Receive().String(); !strings.HasSuffix(line, want) {
			t.Errorf("MONITOR showed %q, want %q", line, want)
		}
	}
}

// A script's client has no connection, which no handler may take for granted.
func TestEveryCommandCanBeCalledFromAScript(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, storetest.Start(t, "slowlog-log-slower-than", "0"))
	for _, name := range c.Do("COMMAND", "LIST").Elements {
		for _, filler := range []string{"0", "1", "k"} {
			request := append(evalOf("redis.pcall(unpack(ARGV)) return 1"), strings.Split(name.String(), "|")...)
			for range 7 {
				c.Expect(":1\r\n", request...)
				request = append(request, filler)
			}
		}
	}
}

func TestALastLineThatOnlyLooksLikeACommentIsCode(t *testing.T) {
	t.Parallel()
	both := startTwins(t, "2")
	for _, source := range []string{
		"return 1\n-- a comment\n", "return [[a\n--b]]", "return 'a\\\n--b'", "--[[\n--]] return 2", "local a = 3\n--[[ ]] return a", "local a = 4\n-- b\rreturn a",
	} {
		both.agree("EVAL", source, "0")
	}
}
