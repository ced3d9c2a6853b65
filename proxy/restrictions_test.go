package proxy_test

import (
	"net"
	"strings"
	"testing"

	"keyway/conf"
	"keyway/proxy"
	"keyway/router"
)

func withSecurity(security conf.Security) option {
	return withConfig(func(pool *conf.Pool) { pool.Security = security })
}

// expectRefusals sends each line, and wants an error with its fragment, or none if that is empty.
func (f *fixture) expectRefusals(fragments map[string]string) {
	f.t.Helper()
	c := f.dial()
	for line, fragment := range fragments {
		if reply := c.Do(words(line)...); (reply.Err() == nil) != (fragment == "") || !strings.Contains(reply.String(), fragment) {
			f.t.Errorf("%s gave %q, want %q", line, reply.Raw, fragment)
		}
	}
}

func TestGuardsRefuseCommandsAndSizes(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withSecurity(conf.Security{DenyCommands: words("KEYS config|set @connection"), MaxKeys: 2, MaxValueBytes: 10}))
	f.expectRefusals(map[string]string{
		"keys *": "denies the 'keys' command", "CONFIG SET a b": "deny_commands", "PING": "deny_commands", "CONFIG GET port": "",
		"HELLO 2 SETNAME a-long-name": "", "RESET": "",
		"MSET a 1 b 2": "", "MSET a 1 b 2 c 3": "3 keys", "SUNION x y z": "max_keys",
		"SET k 1234567890": "", "SET k 12345678901": "11 bytes", "PUBLISH c 12345678901": "max_value_size",
	})
	c := f.dial()
	c.Expect(ok, "MULTI")
	c.Expect(queued, "SET", "t", "1")
	c.ExpectError(words("SET t 12345678901"), "max_value_size")
	c.ExpectError(words("EXEC"), "EXECABORT")
	c.Expect(integer(0), "EXISTS", "t", "c")
}

func TestAReadOnlyPoolRunsNothingThatMayWrite(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withShards(2))
	c := f.dial()
	c.Expect(ok, "MULTI")
	c.Expect(queued, "SET", "k", "v")
	f.reloadWith(withSecurity(conf.Security{ReadOnly: true}))
	c.ExpectError(words("EXEC"), "EXECABORT", "read-only")
	c.ExpectError([]string{"EVAL_RO", "return redis.call('SET', KEYS[1], 1)", "1", "k"}, "not allowed")
	f.expectRefusals(map[string]string{
		"SET k v": "read-only", "MSET a 1 b 2": "read-only", "FLUSHALL": "read-only", "BLPOP k 0": "read-only", "EVAL return 0": "read-only",
		"FCALL f 0": "read-only", "FUNCTION FLUSH": "read-only", "GETEX k": "read-only",
		"MGET a b": "", "WATCH k": "", "EVAL_RO return 0": "", "PUBLISH c m": "", "SORT_RO k": "",
	})
	c.Expect(integer(0), "DBSIZE")
}

func TestAPoolsGuardsHoldForKeysThatAreRoutedToIt(t *testing.T) {
	t.Parallel()
	other := prepare(t, ownStore, withShards(1), withConfig(func(pool *conf.Pool) { pool.Name = "other" }))
	f := prepare(t, ownStore, withShards(1), withCrossShardWrites)
	f.config.Routing.Routes = []router.Route{{Prefix: "away:", Pool: "other"}}
	f.serve(other.pool())
	c := f.dial()
	c.Expect(integer(1), "SADD", "away:s", "m")

	other.config.Security = conf.Security{ReadOnly: true, DenyCommands: words("smembers")}
	if err := f.server.Reload([]proxy.Pool{f.pool(), other.pool()}); err != nil {
		t.Fatal(err)
	}
	c.ExpectError(words("DEL away:s"), "pool other is read-only")
	f.expectRefusals(map[string]string{
		"MSET here 1 away:k 1": "read-only", "SUNIONSTORE away:s s": "read-only", "EVAL return 1 away:s": "read-only", "SMEMBERS away:s": "deny_commands",
		"SUNIONSTORE s away:s": "", "SMEMBERS s": "", "SCARD away:s": "",
	})
}

func TestRulesAndGuardsHoldForModulesCommands(t *testing.T) {
	t.Parallel()
	module := func(t testing.TB) string {
		return scriptedShard(func(conn net.Conn, request []string) {
			reply := ok
			switch flags := map[string]string{"m.get": "readonly", "m.peek": "readonly", "m.set": "write", "m.odd": "movablekeys"}; {
			case request[0] != "COMMAND":
			case request[1] == "GETKEYS":
				reply = array(request[3:]...)
			default:
				reply = "*1\r\n*6\r\n" + bulk(request[2]) + integer(-2) + array(flags[request[2]]) + strings.Repeat(integer(1), 3)
			}
			_, _ = conn.Write([]byte(reply))
		})(t)
	}
	everyone := []conf.User{{Name: "default", Rules: words("nopass ~a* +@all")}}
	f := start(t, module, withShards(1), withSecurity(conf.Security{Users: everyone, ReadOnly: true, DenyCommands: words("m.peek")}))
	f.expectRefusals(map[string]string{"M.GET a": "", "M.GET b": "access a key", "M.PEEK a": "deny_commands", "M.SET a": "read-only", "M.ODD a": "+m.odd"})
	f.reloadWith(withSecurity(conf.Security{MaxKeys: 2}))
	f.expectRefusals(map[string]string{"M.ODD a b": "", "M.ODD a b c": "max_keys"})
}
