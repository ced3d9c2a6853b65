package introspect_test

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"

	"keyway/conf"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
	"keyway/internal/testkit/storetest"
)

// expectFields holds fields of INFO against patterns.
func expectFields(t *testing.T, c *testkit.Conn, patterns map[string]string) {
	t.Helper()
	for name, pattern := range patterns {
		if value := storetest.InfoField(c, name); !matchesAny([]string{pattern}, value) {
			t.Errorf("%s is %q, want %q", name, value, pattern)
		}
	}
}

func awaitAtLeast(t *testing.T, c *testkit.Conn, name string, least float64) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprint(name, " to reach ", least), func() bool {
		value, _ := strconv.ParseFloat(storetest.InfoField(c, name), 64)
		return value >= least
	})
}

// clientLine returns the fields of CLIENT LIST for a connection.
func clientLine(asker *testkit.Conn, id int64) map[string]string {
	fields := map[string]string{}
	for pair := range strings.FieldsSeq(asker.Do("CLIENT", "LIST", "ID", fmt.Sprint(id)).String()) {
		name, value, _ := strings.Cut(pair, "=")
		fields[name] = value
	}
	return fields
}

func TestInfoCountsBlockedAndTrackingClients(t *testing.T) {
	onRedisToo(t, func(t *testing.T, s server) {
		c := testkit.Dial(t, s.address)
		storetest.MustDo(t, c, "XGROUP CREATE jobs g $ MKSTREAM", "CLIENT TRACKING ON", "MGET x y")
		storetest.MustDo(t, testkit.Dial(t, s.address), "CLIENT TRACKING ON", "GET x")
		broadcast := testkit.Dial(t, s.address)
		storetest.MustDo(t, broadcast, "CLIENT TRACKING ON BCAST PREFIX p PREFIX q")
		expectFields(t, c, map[string]string{"tracking_clients": "3", "tracking_total_keys": "2", "tracking_total_items": "3", "tracking_total_prefixes": "2"})
		if flags := clientLine(c, broadcast.Do("CLIENT", "ID").Int)["flags"]; flags != "tB" {
			t.Errorf("the flags are %s", flags)
		}

		var id int64
		for _, line := range []string{"BLPOP a b 0", "BLMOVE a c LEFT LEFT 1000", "XREADGROUP GROUP g me BLOCK 0 STREAMS jobs >", "XREAD BLOCK 900000 STREAMS log $", "BLPOP a 0"} {
			waiter := testkit.Dial(t, s.address)
			id = waiter.Do("CLIENT", "ID").Int
			waiter.Send(Words(line)...)
		}
		storetest.AwaitInfo(t, c, "blocked_clients", 5)
		expectFields(t, c, map[string]string{"clients_in_timeout_table": "2", "total_blocking_keys": "4", "total_blocking_keys_on_nokey": "1"})
		if line := clientLine(c, id); line["flags"] != "b" || line["argv-mem"] != "7" {
			t.Errorf("a blocked client has %v", line)
		}
	})
}

func TestInfoAndClientListShowBuffers(t *testing.T) {
	onRedisToo(t, func(t *testing.T, s server) {
		const valueBytes = 1 << 20
		c, deaf, slow := testkit.Dial(t, s.address), testkit.Dial(t, s.address), testkit.Dial(t, s.address)
		c.Expect(OK, "SET", "big", strings.Repeat("v", valueBytes))
		deafID, slowID := deaf.Do("CLIENT", "ID").Int, slow.Do("CLIENT", "ID").Int
		deaf.SendRaw(strings.Repeat("GET big\r\n", 16))
		slow.SendRaw("*2\r\n$4\r\nECHO\r\n$2000000\r\n" + strings.Repeat("v", valueBytes))
		for _, name := range []string{"client_recent_max_input_buffer", "client_recent_max_output_buffer", "mem_clients_normal"} {
			awaitAtLeast(t, c, name, valueBytes)
		}
		testkit.Eventually(t, "CLIENT LIST to show the buffers", func() bool {
			unread, unfinished := clientLine(c, deafID), clientLine(c, slowID)
			hasRoom := unfinished["qbuf-free"] != "0" || !s.isPool && !s.isOwn // Redis soon trims an idle client's buffer.
			return unread["events"] == "rw" && unread["oll"] != "0" && unread["omem"] != "0" && unfinished["qbuf"] != "0" && hasRoom
		})
	})
}

func TestInfoCountsCallsErrorsAndCode(t *testing.T) {
	onRedisToo(t, func(t *testing.T, s server) {
		c := testkit.Dial(t, s.address)
		for _, line := range []string{"SET a x", "GET a", "GET", "INCR a", "LLEN a", "NOSUCH", "AUTH nobody wrong", "LPOP"} {
			c.Do(Words(line)...)
		}
		c.Do("SCRIPT", "LOAD", "return 1")
		c.Do("EVAL", "return 2", "1", "a")
		c.Do("FUNCTION", "LOAD", "#!lua name=two\nredis.register_function('f', function() end) redis.register_function('g', function() end)")
		expectFields(t, c, map[string]string{
			"cmdstat_get": "calls=1,*,rejected_calls=1,failed_calls=0", "cmdstat_incr": "calls=1,*,rejected_calls=0,failed_calls=1",
			"cmdstat_lpop": "calls=0,usec=0,usec_per_call=0.00,rejected_calls=1,failed_calls=0", "cmdstat_other": "",
			"latency_percentiles_usec_get": "p50=*,p99=*,p99.9=*", "latency_percentiles_usec_lpop": "",
			"errorstat_ERR": "count=4", "errorstat_WRONGTYPE": "count=1", "errorstat_WRONGPASS": "count=1", "total_error_replies": "6",
			"acl_access_denied_auth": "1", "number_of_cached_scripts": "2", "number_of_libraries": "1", "number_of_functions": "2",
		})
		for _, name := range []string{"instantaneous_ops_per_sec", "used_memory_lua", "used_memory_functions", "allocator_allocated", "total_reads_processed", "eventloop_cycles"} {
			awaitAtLeast(t, c, name, 1)
		}
	})
}

func TestInfoTimesMemoryOverItsLimit(t *testing.T) {
	onRedisToo(t, func(t *testing.T, s server) {
		c, primary := testkit.Dial(t, s.address), testkit.Dial(t, s.primaries[0])
		expectFields(t, c, map[string]string{"total_eviction_exceeded_time": "0"})
		primary.Expect(OK, "CONFIG", "SET", "maxmemory", "1")
		awaitAtLeast(t, c, "current_eviction_exceeded_time", 1)
		primary.Expect(OK, "CONFIG", "SET", "maxmemory", "1gb")
		storetest.AwaitInfo(t, c, "current_eviction_exceeded_time", 0)
		awaitAtLeast(t, c, "total_eviction_exceeded_time", 1)
	})
}

func TestAPoolHasAsManyReplicasAsItsShardWithTheFewest(t *testing.T) {
	t.Parallel()
	s := pooled(t, ownStore, true)
	c := testkit.Dial(t, s.address)
	replicas := []*testkit.Conn{s.addReplica(t, 0)}
	expectFields(t, c, map[string]string{"connected_slaves": "0", "slave0": ""})
	replicas = append(replicas, s.addReplica(t, 1))
	storetest.MustDo(t, c, "MSET a 1 b 2 c 3 d 4 e 5")
	c.Expect(Integer(1), "WAIT", "1", "0")

	host, port, _ := net.SplitHostPort(s.address)
	testkit.Eventually(t, "the offsets to add up", func() bool {
		offset := 0
		for _, primary := range s.primaries {
			direct := testkit.Dial(t, primary)
			offset += storetest.InfoNumber(t, direct, "master_repl_offset")
			direct.Close()
		}
		return storetest.InfoNumber(t, c, "master_repl_offset") == offset &&
			strings.HasPrefix(storetest.InfoField(c, "slave0"), fmt.Sprintf("ip=%s,port=%s,state=online,offset=%d,lag=", host, port, offset)) &&
			string(c.Do("ROLE").Raw) == "*3\r\n"+Bulk("master")+Integer(offset)+"*1\r\n"+Array(host, port, strconv.Itoa(offset))
	})
	expectFields(t, c, map[string]string{"connected_slaves": "1", "sync_full": "2", "repl_backlog_active": "1"})
	awaitAtLeast(t, c, "total_net_repl_output_bytes", 1)
	awaitAtLeast(t, replicas[1], "total_net_repl_input_bytes", 1)
}

func TestInfoCountsDenialsByKindAndLeavesOutKeywaysLibraries(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithShards(2), WithConfig(func(pool *conf.Pool) {
		pool.Security.Users = []conf.User{{Name: "app", Password: "pw", Rules: Words("~app:* &app:* +@all -del")}}
	}))
	f.DialShard(0).Do("FUNCTION", "LOAD", "#!lua name=keyway_script_1\nredis.register_function('own', function() end)")
	c := f.Dial()
	c.Expect(OK, "AUTH", "app", "pw")
	for _, line := range []string{"DEL app:a", "GET a", "GET b", "PUBLISH a 1", "PUBLISH b 1", "PUBLISH c 1"} {
		c.ExpectError(Words(line), "NOPERM")
	}
	expectFields(t, c, map[string]string{
		"acl_access_denied_cmd": "1", "acl_access_denied_key": "2", "acl_access_denied_channel": "3", "errorstat_NOPERM": "count=6",
		"number_of_libraries": "0", "number_of_functions": "0", "total_system_memory": storetest.InfoField(f.DialShard(0), "total_system_memory"),
	})
}
