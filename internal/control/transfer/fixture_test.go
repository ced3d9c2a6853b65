package transfer_test

import (
	"context"
	"fmt"
	"hash/crc32"
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"keyway/backend"
	"keyway/internal/control/transfer"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

func TestMain(m *testing.M) {
	testkit.RunMoreInParallel()
	goleak.VerifyTestMain(m)
}

// server is a running server with a connection to it.
type server struct {
	*testkit.Conn
	address string
}

type kind func(t *testing.T) server

func reach(t *testing.T, address string) server { return server{testkit.Dial(t, address), address} }
func redis7(t *testing.T) server                { return reach(t, testkit.StartRedis(t).Addr) }
func redis8(t *testing.T) server                { return reach(t, testkit.StartRedis8(t).Addr) }
func valkey(t *testing.T) server                { return reach(t, testkit.StartValkey(t).Addr) }

func store(t *testing.T) server {
	config := backend.DefaultConfig()
	for name, value := range map[string]string{"port": strconv.Itoa(testkit.FreePort(t)), "tune-runtime": "no", "dir": t.TempDir()} {
		must(t, config.Set(name, value))
	}
	instance, err := backend.New(config, slog.New(slog.DiscardHandler))
	must(t, err)
	ctx, stop := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- instance.Serve(ctx) }()
	t.Cleanup(func() {
		stop()
		must(t, <-served)
	})
	return reach(t, instance.Addr().String())
}

// onBoth runs a test from one kind of Redis to another, and between two of Keyway's stores.
func onBoth(t *testing.T, from, to kind, test func(t *testing.T, source, target server)) {
	t.Parallel()
	t.Run("Redis", func(t *testing.T) { test(t, from(t), to(t)) })
	t.Run("store", func(t *testing.T) { test(t, store(t), store(t)) })
}

func (s server) endpoint() transfer.Server { return transfer.Server{Address: s.address} }

// run sends commands whose words are separated by spaces, none of which may fail.
func (s server) run(t *testing.T, commands ...string) {
	t.Helper()
	for _, line := range commands {
		if err := s.Do(strings.Fields(line)...).Err(); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
	}
}

// fill sends count commands in one pipeline.
func (s server) fill(t *testing.T, count int, command func(i int) string) {
	t.Helper()
	var requests []byte
	for i := range count {
		requests = resp.AppendCommand(requests, strings.Fields(command(i))...)
	}
	s.SendRaw(string(requests))
	for range count {
		if err := s.Receive().Err(); err != nil {
			t.Fatal(err)
		}
	}
}

func (s server) infoField(name string) string {
	return resp.InfoFields(s.Do("INFO", "everything").String())[name]
}

func (s server) nowMillis() int64 {
	clock := s.Do("TIME").Elements
	seconds, _ := resp.ParseInt(clock[0].Text)
	micros, _ := resp.ParseInt(clock[1].Text)
	return seconds*1000 + micros/1000
}

// byName moves every key to target 0, unless its name starts with "stay".
func byName(_ int, key []byte) int {
	if strings.HasPrefix(string(key), "stay") {
		return transfer.Stays
	}
	return 0
}

// scattered sends a key to one of two targets, or with the same odds to none.
func scattered(_ int, key []byte) int { return int(crc32.ChecksumIEEE(key)%3) - 1 }

func planFor(t *testing.T, source server, route func(int, []byte) int, targets ...server) transfer.Plan {
	plan := transfer.Plan{Sources: []transfer.Server{source.endpoint()}, Route: route, SpoolDir: t.TempDir()}
	for _, target := range targets {
		plan.Targets = append(plan.Targets, transfer.Target{Server: target.endpoint(), Fresh: true, Libraries: true})
	}
	return plan
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	t.Cleanup(cancel)
	return ctx
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, plan transfer.Plan) *transfer.Transfer {
	t.Helper()
	move, err := transfer.Start(patient(t), plan)
	must(t, err)
	t.Cleanup(move.Close)
	return move
}

// follow starts a transfer and waits until the snapshot is copied.
func follow(t *testing.T, plan transfer.Plan) *transfer.Transfer {
	t.Helper()
	move := start(t, plan)
	must(t, move.CatchUp(patient(t)))
	return move
}

func expectError(t *testing.T, err error, fragments ...string) {
	t.Helper()
	for _, fragment := range fragments {
		if err == nil || !strings.Contains(err.Error(), fragment) {
			t.Fatalf("got %v, want an error with %q", err, fragment)
		}
	}
}

func texts(reply resp.Value) (all []string) {
	for _, element := range reply.Elements {
		all = append(all, element.String())
	}
	return all
}

// contents describes the selected database's keys in a way that is the same for every kind of server.
func (s server) contents(wanted func(key string) bool) map[string]string {
	all := map[string]string{}
	for _, key := range texts(s.Do("KEYS", "*")) {
		if wanted(key) {
			all[key] = fmt.Sprint(s.Do("PEXPIRETIME", key).Int, " ", s.valueOf(key))
		}
	}
	return all
}

func (s server) valueOf(key string) string {
	switch valueType := s.Do("TYPE", key).String(); valueType {
	case "string":
		text := s.Do("GET", key).String()
		if strings.HasPrefix(text, "HYLL") { // Versions differ in when they cache the count.
			return fmt.Sprintf("hyperloglog %q", text[min(len(text), 16):])
		}
		return strconv.Quote(text)
	case "list":
		return fmt.Sprintf("list %q", texts(s.Do("LRANGE", key, "0", "-1")))
	case "set":
		return fmt.Sprintf("set %q", slices.Sorted(slices.Values(texts(s.Do("SMEMBERS", key)))))
	case "zset":
		members := texts(s.Do("ZRANGE", key, "0", "-1", "WITHSCORES"))
		for i := 1; i < len(members); i += 2 {
			score, _ := strconv.ParseFloat(members[i], 64)
			members[i] = fmt.Sprint(score + 0) // Only some encodings keep the sign of a zero.
		}
		return fmt.Sprintf("zset %q", members)
	case "hash":
		return s.hashOf(key)
	case "stream":
		return s.streamOf(key)
	default:
		return valueType + string(s.Do("DUMP", key).Text)
	}
}

func (s server) hashOf(key string) string {
	pairs := map[string]string{}
	question := []string{"HPEXPIRETIME", key, "FIELDS", ""}
	for pair := range slices.Chunk(texts(s.Do("HGETALL", key)), 2) {
		pairs[pair[0]], question = pair[1], append(question, pair[0])
	}
	question[3] = strconv.Itoa(len(pairs))
	for i, deadline := range s.Do(question...).Elements {
		if deadline.Int > 0 {
			pairs[question[4+i]] += " until " + deadline.String()
		}
	}
	return fmt.Sprintf("hash %q", pairs)
}

func (s server) streamOf(key string) string {
	var text strings.Builder
	last, _ := s.Do("XINFO", "STREAM", key).Field("last-generated-id")
	fmt.Fprintf(&text, "stream %q last %s", s.Do("XRANGE", key, "-", "+").Raw, last.Text)
	for _, group := range s.Do("XINFO", "GROUPS", key).Elements {
		name, _ := group.Field("name")
		delivered, _ := group.Field("last-delivered-id")
		fmt.Fprintf(&text, " group %q at %s:", name.Text, delivered.Text)
		for _, consumer := range s.Do("XINFO", "CONSUMERS", key, name.String()).Elements {
			fmt.Fprintf(&text, " %q", consumer.Elements[1].Text)
		}
		for _, pending := range s.Do("XPENDING", key, name.String(), "-", "+", "1000000").Elements {
			fields := texts(pending)
			fmt.Fprintf(&text, " %s by %q x%s", fields[0], fields[1], fields[3])
		}
	}
	return text.String()
}

// expectMoved checks that each target has exactly the source's keys that route gives it.
func expectMoved(t *testing.T, source server, route func(int, []byte) int, targets ...server) (keys int) {
	t.Helper()
	for index, target := range targets {
		want := source.contents(func(key string) bool { return route(0, []byte(key)) == index })
		expectContents(t, target.contents(func(string) bool { return true }), want)
		keys += len(want)
	}
	return keys
}

func expectContents(t *testing.T, got, want map[string]string) {
	t.Helper()
	for key := range want {
		if got[key] != want[key] {
			t.Fatalf("key %q is\n%.600s\nand should be\n%.600s", key, got[key], want[key])
		}
	}
	for key := range got {
		if _, expected := want[key]; !expected {
			t.Fatalf("key %q is %.600s and should not exist", key, got[key])
		}
	}
}

// calls is how often a server has run a command.
func (s server) calls(command string) int {
	count, _ := strconv.Atoi(regexp.MustCompile(`\d+`).FindString(s.infoField("cmdstat_" + command)))
	return count
}
