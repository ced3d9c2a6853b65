package scripts_test

import (
	"testing"

	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

// startEndless returns once a script has claimed its keys.
func startEndless(f *Fixture, words ...string) *testkit.Conn {
	c, before := f.Dial(), f.Stats().Transactions.Claims
	c.Send(words...)
	testkit.Eventually(f.T, "the script runs", func() bool { return f.Stats().Transactions.Claims > before })
	return c
}

// spin keeps a processor less busy than an empty loop would.
const spin = ` while true do redis.call('GET', KEYS[1]) end`

func TestAnEndlessScriptIsBusyOnlyForItsKeysAndCanBeKilled(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithLoops(1))
	c, endless := f.Dial(), startEndless(f, eval(`redis.call('GET', ARGV[1]) while true do end`, "2 a b c")...)
	c.Expect(OK, "MSET", "x", "1", "y", "2")
	c.Expect(Integer(2), eval(`return #KEYS`, "2 x y")...)
	waiting := f.Dial()
	waiting.Send("MSET", "c", "1", "y", "1")
	c.ExpectError(Words("GET a"), "BUSY", "SCRIPT KILL")
	ExpectError(t, waiting.Receive(), "BUSY")
	c.Expect(Bulk("2"), "GET", "y")
	c.ExpectError(Words("FUNCTION KILL"), "BUSY", "SCRIPT KILL")
	c.Expect(OK, "SCRIPT", "KILL")
	ExpectError(t, endless.Receive(), "Script killed by user with SCRIPT KILL", "user_script:1")
	c.Expect(OK, "SET", "a", "1")
	c.ExpectError(Words("SCRIPT KILL"), "NOTBUSY")
}

func TestAnEndlessScriptThatHasWrittenEndsAtItsLimit(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("it takes half a minute")
	}
	f := Start(t, OwnStore)
	c, endless := f.Dial(), startEndless(f, eval(`redis.call('SET', KEYS[2], 'kept')`+spin, "2 a b")...)
	c.ExpectError(Words("SCRIPT KILL"), "UNKILLABLE")
	c.ExpectError(Words("GET b"), "BUSY")
	ExpectError(t, endless.Receive(), "stopped after 30s")
	c.Expect(Bulk("kept"), "GET", "b")
	f.ExpectNoStrays()
}

func TestAScriptInTheProxyHasABudgetOfMemory(t *testing.T) {
	f := Start(t, OwnStore) // The budget is of the whole process's growth, so no other test runs beside it.
	c := f.Dial()
	c.ExpectError(eval(`redis.call('SET', KEYS[1], 'kept') return pcall(string.rep, 'x', 400 * 2^20)`, "2 a b"), "not enough memory")
	c.Expect(Bulk("kept"), "GET", "a")
	c.Expect(Integer(1<<20), "SETRANGE", "b", "1048575", "x")
	const readsMuch = `for _ = 1, 65 do redis.call('GET', KEYS[2]) end return ARGV[1] and redis.call('DEL', KEYS[1]) or 7`
	c.Expect(Integer(7), eval(readsMuch, "2 a b")...)
	c.ExpectError(eval(readsMuch, "2 a b write"), "64 MB")
	f.ExpectNoStrays()
}
