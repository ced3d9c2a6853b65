package backend_test

import (
	"strconv"
	"strings"
	"testing"

	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

const notBusy = "-NOTBUSY No scripts in execution right now.\r\n"

func evalOf(script string) []string { return []string{"EVAL", script, "0"} }

func awaitBusy(t *testing.T, c *testkit.Conn) {
	t.Helper()
	testkit.Eventually(t, "BUSY", func() bool { return strings.HasPrefix(c.Do("PING").String(), "BUSY ") })
}

func expectErrorWith(t *testing.T, c *testkit.Conn, fragment string) {
	t.Helper()
	if reply := c.Receive(); reply.Err() == nil || !strings.Contains(reply.String(), fragment) {
		t.Errorf("got %.200q, want an error with %q", reply.Raw, fragment)
	}
}

func TestEveryKindOfRunawayScriptCanBeKilled(t *testing.T) {
	t.Parallel()
	address := storetest.Start(t, "busy-reply-threshold", "1", "loglevel", "nothing")
	runner, other := testkit.Dial(t, address), testkit.Dial(t, address)
	for _, script := range []string{
		"while true do end",
		"repeat until false",
		"for i = 1, math.huge do end",
		"for _ in function() return 1 end do end",
		"local function f() return f() end f()",
		"while true do redis.call('get', 'k') end",
		"while true do pcall(function() while true do end end) end",
		"while true do xpcall(error, function() while true do end end) end",
		"while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
		"while true do load(function() while true do end end) end",
		"while true do pcall(string.find, ('a'):rep(99), ('a*'):rep(30) .. 'b') end",
		"table.insert({}, -2^31, 1)",
		"table.sort({1, 2}, function() while true do end end)",
	} {
		runner.Send(evalOf(script)...)
		runner.Send("ECHO", "next")
		awaitBusy(t, other)
		other.Expect(ok, "SCRIPT", "KILL")
		expectErrorWith(t, runner, "ERR Script killed by user with SCRIPT KILL...")
		runner.ExpectReplies("$4\r\nnext\r\n")
		other.Expect(notBusy, "SCRIPT", "KILL")
	}
}

func TestClientsOfABusyServerHearWhatRedisSays(t *testing.T) {
	t.Parallel()
	const library = "#!lua name=l\nredis.register_function('spin', function() while true do end end)"
	for kill, spin := range map[string][]string{"SCRIPT": evalOf("while true do end"), "FUNCTION": {"FCALL", "spin", "0"}} {
		t.Run(kill, func(t *testing.T) {
			runners := startTwins(t, "2")
			runners.agree("CONFIG", "SET", "lua-time-limit", "1")
			runners.agree("FUNCTION", "LOAD", library)
			runners.send(spin...)
			others := runners.dialAgain() // while the script runs
			awaitBusy(t, others.redis)
			awaitBusy(t, others.store)
			for _, request := range []string{
				"GET k", "INFO", "NOSUCH", "GET", "EVAL x 0", "SHUTDOWN", "AUTH x", "WATCH k", "UNWATCH", "RESET",
				"MULTI", "SET k v", "EXEC", "MULTI", "DISCARD",
			} {
				others.agree(strings.Fields(request)...)
			}
			if kill == "SCRIPT" {
				others.agree("FUNCTION", "STATS")
				others.agree("FUNCTION", "KILL")
			} else {
				others.agree("SCRIPT", "KILL")
				running, _ := others.store.Do("FUNCTION", "STATS").Field("running_script")
				if request, _ := running.Field("command"); string(request.Raw) != "*3\r\n$5\r\nFCALL\r\n$4\r\nspin\r\n$1\r\n0\r\n" {
					t.Errorf("running_script is %q", running.Raw)
				}
			}
			others.agree(kill, "KILL")
			runners.agreeOnReply(spin)
			others.agree("GET", "k")
		})
	}
}

func TestAScriptThatHasWrittenYieldsOnlyToShutdown(t *testing.T) {
	t.Parallel()
	address := storetest.Start(t, "busy-reply-threshold", "1", "loglevel", "nothing")
	runner, other := testkit.Dial(t, address), testkit.Dial(t, address)
	runner.Send(evalOf("redis.call('set', 'k', 'v') while true do end")...)
	awaitBusy(t, other)
	other.ExpectError([]string{"SCRIPT", "KILL"}, "UNKILLABLE")
	other.ExpectError([]string{"GET", "k"}, "BUSY")
	other.Send("SHUTDOWN", "NOSAVE")
	other.ExpectClosed()
}

// The end of the test stops the store as SIGTERM does, and waits for that.
func TestStoppingTheServerEndsARunawayScript(t *testing.T) {
	t.Parallel()
	address := storetest.Start(t, "busy-reply-threshold", "1", "loglevel", "nothing")
	testkit.Dial(t, address).Send(evalOf("redis.call('set', 'k', 'v') while true do pcall(error) end")...)
	awaitBusy(t, testkit.Dial(t, address))
}

func TestClientsThatLeaveABusyServerFreeTheirPlaces(t *testing.T) {
	t.Parallel()
	address := storetest.Start(t, "busy-reply-threshold", "1", "loglevel", "nothing", "maxclients", "5")
	runner, other := testkit.Dial(t, address), testkit.Dial(t, address)
	runner.Send(evalOf("while true do end")...)
	awaitBusy(t, other)
	for range 20 {
		visitor := testkit.Dial(t, address)
		visitor.ExpectError([]string{"PING"}, "BUSY")
		visitor.CloseWrite()
		visitor.ExpectClosed()
	}
	runner.Close()
	other.Expect(ok, "SCRIPT", "KILL")
	testkit.Eventually(t, "the end", func() bool { return other.Do("PING").Err() == nil })
	storetest.AwaitInfo(t, other, "connected_clients", 1)
}

func TestASlowScriptIsAtomic(t *testing.T) {
	t.Parallel()
	address := storetest.Start(t, "busy-reply-threshold", "1", "loglevel", "nothing")
	runner, waiter, other := testkit.Dial(t, address), testkit.Dial(t, address), testkit.Dial(t, address)
	waiter.Send("BLPOP", "list", "0")
	storetest.AwaitInfo(t, other, "blocked_clients", 1)
	// The script runs until it has seen the other client's visit, which WATCHes the key.
	const script = `redis.call('set', 'brief', 'v', 'px', 1) redis.call('rpush', 'list', 'first')
		while not redis.call('info', 'commandstats'):find('cmdstat_unwatch') do end
		redis.call('lpush', 'list', 'second')
		return {redis.call('get', 'brief'), redis.call('llen', 'list'), ARGV[1]}`
	runner.SendRaw("MULTI\r\nECHO before\r\n")
	runner.Send("EVAL", script, "0", "argument")
	runner.SendRaw("EXEC\r\nECHO after\r\n")
	awaitBusy(t, other)
	other.Expect(ok, "WATCH", "brief")
	other.Expect(ok, "UNWATCH")
	runner.ExpectReplies(ok, "+QUEUED\r\n", "+QUEUED\r\n",
		"*2\r\n$6\r\nbefore\r\n*3\r\n$1\r\nv\r\n:2\r\n$8\r\nargument\r\n", "$5\r\nafter\r\n")
	waiter.ExpectReplies("*2\r\n$4\r\nlist\r\n$6\r\nsecond\r\n")
}

func TestHostileScriptsGetAnErrorAndLeaveTheStoreServing(t *testing.T) {
	const memory = "not enough memory: a script may take 16777216 bytes (script-max-memory)"
	c := testkit.Dial(t, storetest.Start(t, "script-max-memory", "16mb", "busy-reply-threshold", "0"))
	deep := func(open, middle, end string, depth int) string {
		return strings.Repeat(open, depth) + middle + strings.Repeat(end, depth)
	}
	const doubled = "local t = {('x'):rep(1000)} for i = 1, 14 do t = {t, t, t, t} end "
	for _, test := range []struct{ script, complaint string }{
		{"return ('x'):rep(2^31 - 1)", "string length overflow"},
		{"return ('x'):rep(2^28)", memory},
		{"local s = 'x' while true do s = s .. s end", memory},
		{"local t = {} while true do t[#t + 1] = 1 end", memory},
		{"local t, i = {}, 0 while true do i = i + 1 t['k' .. i] = i end", memory},
		{"local t while true do t = {t} end", memory},
		{"local f while true do local g = f f = function() return g end end", memory},
		{"local t = {} while true do pcall(function() t[#t + 1] = ('x'):rep(1e6) end) end", memory},
		{"local function f(...) return f(unpack({}, 1, 4000)), f(...) end f()", memory},
		{"while true do coroutine.wrap(function() coroutine.yield() end)() end", memory},
		{"local s = ('x'):rep(1e5) return s:gsub('.', s)", memory},
		{"local t, s = {}, ('x'):rep(1e5) for i = 1, 1e4 do t[i] = s end return table.concat(t)", memory},
		{doubled + "return t", memory},
		{doubled + "return cjson.encode(t)", memory},
		{doubled + "return cmsgpack.pack(t)", memory},
		{"local t = {} t[1], t[2] = t, t return t", memory},
		{"return struct.unpack('c2000000000', 'a')", "data string too short"},
		{`return cmsgpack.unpack('\221\255\255\255\255')`, "Missing bytes in input."},
		{`return cmsgpack.unpack('\223\255\255\255\255')`, "Missing bytes in input."},
		{`return cmsgpack.unpack(('\145'):rep(1e6))`, "nested deeper than"},
		{"local j = cjson.new() j.decode_max_depth(2^31 - 1) return j.decode(('['):rep(1e6))", "too many nested"},
		{"local j, t = cjson.new(), {} t[1] = t j.encode_max_depth(2^31 - 1) return j.encode(t)", "excessive nesting"},
		{"return unpack({}, 1, 2^31 - 1)", "too many results to unpack"},
		{"return (('a'):rep(99)):find(('a*'):rep(30) .. 'b')", "pattern too complex"},
		{"return (('a'):rep(1e5)):find(('a?'):rep(1e5))", "pattern too complex"},
		{"local function f() return coroutine.wrap(f)() end f()", "C stack overflow"},
		{"local function f() table.sort({1, 2}, f) end f()", "C stack overflow"},
		{"local function f() return tostring(setmetatable({}, {__tostring = f})) end f()", "C stack overflow"},
		{"return " + deep("{", "", "}", 100000), "too many syntax levels"},
		{"return 1" + strings.Repeat("+1", 100000), "too many syntax levels"},
		{deep("do ", "", " end", 100000), "too many syntax levels"},
		{"return " + deep("type(", "1", ")", 100000), "too many syntax levels"},
		{"return f" + strings.Repeat("()", 100000), "too many syntax levels"},
		{strings.Repeat(" ", 5<<20), "source is longer than"},
		{"error({})", "ERR unknown error"},
		{`error('two\r\nlines')`, "two  lines"},
	} {
		c.Send(evalOf(test.script)...)
		expectErrorWith(t, c, test.complaint)
		c.Expect(":1\r\n", evalOf("return 1")...)
	}
}

func TestRecursionThroughDeepExpressionsOverflowsCleanly(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, storetest.Start(t))
	body := strings.Repeat("{type(", 300) + "f()" + strings.Repeat(")}", 300)
	c.ExpectError(evalOf("local function f() return "+body+" end f()"), "stack overflow")
}

func TestGarbageAndLargeIndexesDoNotCountAsAScriptsMemory(t *testing.T) {
	c := testkit.Dial(t, storetest.Start(t, "script-max-memory", "64mb"))
	c.Expect(":1000000\r\n", evalOf("local s for i = 1, 300 do s = ('x'):rep(1e6) end return #s")...)
	c.Expect(":1\r\n", evalOf("local all = {} for i = 1, 1000 do all[i] = {} all[i][6e7] = 1 end return all[1][6e7]")...)
}

func TestSyntaxErrorsNameTheirLine(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, storetest.Start(t))
	for script, line := range map[string]int{"break": 1, "\nreturn 'open": 2, "\n\nreturn 1x": 3, "if true then\n": 2, "x": 1, "goto x": 1, "(f()) = 1": 1} {
		c.ExpectError(evalOf(script), "ERR Error compiling script (new function): user_script:"+strconv.Itoa(line)+": ")
	}
}

func TestTablesKeepTheOrderOfTheirKeys(t *testing.T) {
	t.Parallel()
	testkit.Dial(t, storetest.Start(t)).Expect("$19\r\n{\"z\":1,\"a\":2,\"m\":3}\r\n", evalOf("return cjson.encode({z = 1, a = 2, m = 3})")...)
}
