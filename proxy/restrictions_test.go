package proxy_test

import (
	"net"
	"strings"
	"testing"

	"keyway/conf"
	. "keyway/internal/testkit/proxytest"
	"keyway/proxy"
	"keyway/router"
)

func withSecurity(security conf.Security) Option {
	return WithConfig(func(pool *conf.Pool) { pool.Security = security })
}

// expectRefusals sends each line, and wants an error with its fragment, or none if that is empty.
func expectRefusals(f *Fixture, fragments map[string]string) {
	f.T.Helper()
	c := f.Dial()
	for line, fragment := range fragments {
		if reply := c.Do(Words(line)...); (reply.Err() == nil) != (fragment == "") || !strings.Contains(reply.String(), fragment) {
			f.T.Errorf("%s gave %q, want %q", line, reply.Raw, fragment)
		}
	}
}

func TestGuardsRefuseCommandsAndSizes(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, withSecurity(conf.Security{DenyCommands: Words("KEYS config|set @connection"), MaxKeys: 2, MaxValueBytes: 10}))
	expectRefusals(f, map[string]string{
		"keys *": "denies the 'keys' command", "CONFIG SET a b": "deny_commands", "PING": "deny_commands", "CONFIG GET port": "",
		"HELLO 2 SETNAME a-long-name": "", "RESET": "",
		"MSET a 1 b 2": "", "MSET a 1 b 2 c 3": "3 keys", "SUNION x y z": "max_keys",
		"SET k 1234567890": "", "SET k 12345678901": "11 bytes", "PUBLISH c 12345678901": "max_value_size",
	})
	c := f.Dial()
	c.Expect(OK, "MULTI")
	c.Expect(Queued, "SET", "t", "1")
	c.ExpectError(Words("SET t 12345678901"), "max_value_size")
	c.ExpectError(Words("EXEC"), "EXECABORT")
	c.Expect(Integer(0), "EXISTS", "t", "c")
}

func TestAReadOnlyPoolRunsNothingThatMayWrite(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithShards(2))
	c := f.Dial()
	c.Expect(OK, "MULTI")
	c.Expect(Queued, "SET", "k", "v")
	reloadWith(f, withSecurity(conf.Security{ReadOnly: true}))
	c.ExpectError(Words("EXEC"), "EXECABORT", "read-only")
	c.ExpectError([]string{"EVAL_RO", "return redis.call('SET', KEYS[1], 1)", "1", "k"}, "not allowed")
	expectRefusals(f, map[string]string{
		"SET k v": "read-only", "MSET a 1 b 2": "read-only", "FLUSHALL": "read-only", "BLPOP k 0": "read-only", "EVAL return 0": "read-only",
		"FCALL f 0": "read-only", "FUNCTION FLUSH": "read-only", "GETEX k": "read-only",
		"MGET a b": "", "WATCH k": "", "EVAL_RO return 0": "", "PUBLISH c m": "", "SORT_RO k": "",
	})
	c.Expect(Integer(0), "DBSIZE")
}

func TestAPoolsGuardsHoldForKeysThatAreRoutedToIt(t *testing.T) {
	t.Parallel()
	other := Prepare(t, OwnStore, WithShards(1), WithConfig(func(pool *conf.Pool) { pool.Name = "other" }))
	f := Prepare(t, OwnStore, WithShards(1))
	f.Config.Routing.Routes = []router.Route{{Prefix: "away:", Pool: "other"}}
	f.Serve(other.Pool())
	c := f.Dial()
	c.Expect(Integer(1), "SADD", "away:s", "m")

	other.Config.Security = conf.Security{ReadOnly: true, DenyCommands: Words("smembers")}
	if err := f.Server.Reload([]proxy.Pool{f.Pool(), other.Pool()}); err != nil {
		t.Fatal(err)
	}
	c.ExpectError(Words("DEL away:s"), "pool other is read-only")
	expectRefusals(f, map[string]string{
		"MSET here 1 away:k 1": "read-only", "SUNIONSTORE away:s s": "read-only", "EVAL return 1 away:s": "read-only", "SMEMBERS away:s": "deny_commands",
		"SUNION s away:s": "", "SMEMBERS s": "", "SCARD away:s": "",
	})
}

func TestRulesAndGuardsHoldForModulesCommands(t *testing.T) {
	t.Parallel()
	module := func(t testing.TB) string {
		return scriptedShard(func(conn net.Conn, request []string) {
			reply := OK
			switch flags := map[string]string{"m.get": "readonly", "m.peek": "readonly", "m.set": "write", "m.odd": "movablekeys"}; {
			case request[0] != "COMMAND":
			case request[1] == "GETKEYS":
				reply = Array(request[3:]...)
			default:
				reply = "*1\r\n*6\r\n" + Bulk(request[2]) + Integer(-2) + Array(flags[request[2]]) + strings.Repeat(Integer(1), 3)
			}
			_, _ = conn.Write([]byte(reply))
		})(t)
	}
	everyone := []conf.User{{Name: "default", Rules: Words("nopass ~a* +@all")}}
	f := Start(t, module, WithShards(1), withSecurity(conf.Security{Users: everyone, ReadOnly: true, DenyCommands: Words("m.peek")}))
	expectRefusals(f, map[string]string{"M.GET a": "", "M.GET b": "access a key", "M.PEEK a": "deny_commands", "M.SET a": "read-only", "M.ODD a": "+m.odd"})
	reloadWith(f, withSecurity(conf.Security{MaxKeys: 2}))
	expectRefusals(f, map[string]string{"M.ODD a b": "", "M.ODD a b c": "max_keys"})
}
