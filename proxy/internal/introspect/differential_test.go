package introspect_test

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
	"keyway/internal/testkit/storetest"
)

// server is something that must describe itself as Redis does.
type server struct {
	address string
	// primaries hold its data.
	primaries []string
	kind      ShardKind
	isPool    bool
	isOwn     bool // its data is in Keyway's store
}

func ownStore(t testing.TB) string { return storetest.Start(t) }

func quickRedis(t testing.TB) string {
	return testkit.StartRedis(t, "--repl-diskless-sync", "no").Addr
}

func alone(t *testing.T, kind ShardKind, isOwn bool) server {
	address := kind(t)
	return server{address: address, primaries: []string{address}, kind: kind, isOwn: isOwn}
}

func pooled(t *testing.T, kind ShardKind, isOwn bool) server {
	f := Start(t, kind, WithShards(2))
	return server{address: f.Address(), primaries: f.Shards, kind: kind, isPool: true, isOwn: isOwn}
}

// onEveryServer runs a test on the store, and on a pool over either kind of shard.
func onEveryServer(t *testing.T, test func(*testing.T, server)) {
	t.Parallel()
	t.Run("store", func(t *testing.T) { t.Parallel(); test(t, alone(t, ownStore, true)) })
	t.Run("pool over the store", func(t *testing.T) { t.Parallel(); test(t, pooled(t, ownStore, true)) })
	t.Run("pool over Redis", func(t *testing.T) { t.Parallel(); test(t, pooled(t, quickRedis, false)) })
}

// onRedisToo shows that a test's expectations are Redis's behaviour.
func onRedisToo(t *testing.T, test func(*testing.T, server)) {
	onEveryServer(t, test)
	t.Run("Redis", func(t *testing.T) { t.Parallel(); test(t, alone(t, quickRedis, false)) })
}

// addReplica gives one of the server's primaries a replica.
func (s server) addReplica(t *testing.T, primary int) *testkit.Conn {
	replica, c := testkit.Dial(t, s.kind(t)), testkit.Dial(t, s.primaries[primary])
	storetest.Follow(t, replica, s.primaries[primary])
	storetest.AwaitText(t, c, "slave0", "state=online")
	return replica
}

// use brings out the fields that only a server in use has.
func (s server) use(t *testing.T) *testkit.Conn {
	for i, primary := range s.primaries {
		storetest.MustDo(t, testkit.Dial(t, primary), "CONFIG SET appendonly yes")
		s.addReplica(t, i)
	}
	c := testkit.Dial(t, s.address)
	storetest.MustDo(t, c, "SET a 1 EX 1000", "GET a")
	c.Do("LLEN", "a")
	c.Do("INCRBY", "a", "x")
	return c
}

var (
	numbers = regexp.MustCompile(`-?\d+`)
	// These fields hold a name or a size with its unit.
	freeText = regexp.MustCompile(`^(redis_git_sha1|redis_build_id|os|multiplexing_api|run_id|executable|mem_allocator|master_replid|.*_human)$`)
)

// outline returns INFO's sections in order, and each field under its section with the form of its value.
func outline(c *testkit.Conn, request ...string) (sections []string, forms map[string]string) {
	forms = map[string]string{}
	for line := range strings.Lines(c.Do(request...).String()) {
		name, value, isField := strings.Cut(strings.TrimSpace(line), ":")
		if title, isTitle := strings.CutPrefix(name, "# "); isTitle {
			sections = append(sections, title)
		} else if isField {
			if freeText.MatchString(name) {
				value = "text"
			}
			forms[sections[len(sections)-1]+"/"+name] = numbers.ReplaceAllString(value, "N")
		}
	}
	return slices.DeleteFunc(sections, func(title string) bool { return title == "Keyway" }), forms
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name)
		return matched
	})
}

func TestInfoHasRedissSectionsAndFields(t *testing.T) {
	onEveryServer(t, func(t *testing.T, s server) {
		lacks := []string{"Server/gcc_version", "Server/atomicvar_api", "Server/monotonic_clock"} // They describe a C build.
		adds := []string{"Keyway/*"}
		if s.isOwn {
			// The store's loop has no thread of its own, and does not time its rounds.
			lacks = append(lacks, "CPU/*_main_thread", "Stats/eventloop_duration_sum", "Stats/instantaneous_eventloop_duration_usec")
			adds = append(adds, "Stats/expired_subkeys")
		}
		if !s.isPool {
			adds = append(adds, "Server/server_name", "Server/*_version", "Persistence/aof_unsynced_bytes", "Stats/evicted_scripts", "Stats/*_limit_disconnections")
		}
		ours, theirs := s.use(t), alone(t, quickRedis, false).use(t)
		_, got := outline(ours, "INFO", "everything")
		_, want := outline(theirs, "INFO", "everything")
		for _, forms := range []map[string]string{got, want} { // Setting up has taken other commands, which a pool has not seen.
			maps.DeleteFunc(forms, func(name, _ string) bool {
				return matchesAny([]string{"Commandstats/*", "Latencystats/*"}, name) && !strings.HasSuffix(name, "_get")
			})
		}
		for name, form := range want {
			if _, has := got[name]; has == matchesAny(lacks, name) || has && got[name] != form {
				t.Errorf("%s is %q, where Redis has %q", name, got[name], form)
			}
		}
		for name := range got {
			if _, known := want[name]; !known && !matchesAny(adds, name) {
				t.Errorf("Redis has no %s", name)
			}
		}
		for _, line := range []string{"INFO", "INFO default", "INFO ALL", "INFO everything", "INFO cpu Latencystats server", "INFO default commandstats", "INFO nosuch"} {
			got, _ := outline(ours, Words(line)...)
			if want, _ := outline(theirs, Words(line)...); !slices.Equal(got, want) {
				t.Errorf("%s has %v, want %v", line, got, want)
			}
		}
	})
}

// shape is a reply with its types and names, but without its figures.
func shape(v resp.Value) string {
	if v.Elements == nil {
		text := regexp.MustCompile(`-?\d+(\.\d+)?(e[-+]\d+)?`).ReplaceAllString(v.String(), "N")
		return fmt.Sprintf("%c%s", v.Kind, text)
	}
	var parts []string
	for _, element := range v.Elements {
		parts = append(parts, shape(element))
	}
	return fmt.Sprintf("%c%v", v.Kind, parts)
}

func TestIntrospectionRepliesHaveRedissShapes(t *testing.T) {
	onEveryServer(t, func(t *testing.T, s server) {
		ours, theirs := s.use(t), alone(t, quickRedis, false).use(t)
		for _, protocol := range []string{"2", "3"} {
			for _, line := range []string{
				"HELLO " + protocol, "ROLE", "MEMORY STATS", "MEMORY USAGE a", "CLIENT INFO", "CLIENT TRACKINGINFO", "CLIENT ID",
				"TIME", "LASTSAVE", "DBSIZE", "COMMAND COUNT", "FUNCTION STATS", "SLOWLOG LEN", "PUBSUB NUMPAT",
			} {
				if got, want := shape(ours.Do(Words(line)...)), shape(theirs.Do(Words(line)...)); got != want {
					t.Errorf("RESP%s, %s:\n got %s\nwant %s", protocol, line, got, want)
				}
			}
			for _, line := range []string{"INFO", "CLIENT LIST", "MEMORY DOCTOR", "MEMORY MALLOC-STATS"} {
				if got, want := ours.Do(Words(line)...), theirs.Do(Words(line)...); got.Kind != want.Kind || len(got.Text) == 0 {
					t.Errorf("RESP%s, %s: got %.80q, want the type %c", protocol, line, got.Raw, want.Kind)
				}
			}
		}
	})
}
