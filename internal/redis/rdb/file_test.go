package rdb_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	"keyway/internal/redis/rdb"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

var recordWith = flag.String("record", "", "write testdata/NAME.rdb with a server: NAME=PROGRAM")

const farDeadline = "4000000000000"

// fill writes every type that all servers have, small and large, with every width of integer.
func fill(server *testkit.Conn) {
	long, numbers := strings.Repeat("compressible ", 30), strings.Fields("0 12 13 -128 300 -70000 9000000 5000000000")
	pairs := slices.Concat(numbers, []string{"7", "text"})
	commands := [][]string{
		{"SET", "text", "plain"}, {"SET", "number", "-70000"}, {"SET", "long", long}, {"SET", "", ""},
		{"PEXPIREAT", "text", farDeadline},
		append([]string{"RPUSH", "list", long, "after a long one"}, numbers...),
		append([]string{"SADD", "integers"}, numbers...), {"SADD", "set", "a", "1"}, {"SADD", "large set", long, "1"},
		append([]string{"HSET", "hash"}, pairs...), {"HSET", "large hash", "f", long, "1", "2"},
		append([]string{"ZADD", "sorted", "1.5", "half", "inf", "top"}, pairs...), {"ZADD", "large sorted", "-inf", long, "0.1", "b"},
		{"XADD", "stream", "1-1", "f", "1"}, {"XADD", "stream", "2-0", "g", long}, {"XADD", "stream", "3-0", "f", "3"},
		{"XGROUP", "CREATE", "stream", "group", "0"}, {"XREADGROUP", "GROUP", "group", "reader", "COUNT", "2", "STREAMS", "stream", ">"},
		{"XDEL", "stream", "3-0"},
		{"SELECT", "9"}, {"SET", "text", "elsewhere"}, {"SELECT", "0"},
	}
	for _, command := range commands {
		server.Do(command...)
	}
}

// describe sums up what fill writes.
func describe(server *testkit.Conn) string {
	return fmt.Sprintf("%s %s %s", server.Do("DEBUG", "DIGEST").Raw, server.Do("PEXPIRETIME", "text").Raw, server.Do("XPENDING", "stream", "group").Raw)
}

func save(t *testing.T, server *testkit.Conn) []byte {
	t.Helper()
	server.Expect("+OK\r\n", "SAVE")
	return must(os.ReadFile(filepath.Join(server.Do("CONFIG", "GET", "dir").Elements[1].String(), "dump.rdb")))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// records calls visit with each record of a file, and returns the fault, if any.
func records(source io.Reader, visit func(*rdb.File, *rdb.Record)) error {
	f, err := rdb.Open(source)
	for err == nil {
		var record *rdb.Record
		if record, err = f.Next(); err == nil {
			visit(f, record)
		}
	}
	if err == io.EOF { //nolint:errorlint // A wrapped one would be a fault.
		return nil
	}
	return err
}

// rewrite decodes every value of a file, and writes it again in the given version.
func rewrite(source io.Reader, version rdb.Version) ([]byte, error) {
	var w rdb.Writer
	err := records(source, func(f *rdb.File, record *rdb.Record) {
		switch record.Kind {
		case rdb.KindAux:
			w.Aux(string(record.Name), string(record.Text))
		case rdb.KindLibrary:
			w.Library(string(record.Text))
		case rdb.KindSize:
			w.SelectDB(record.DB)
			w.ResizeDB(int(record.Keys), int(record.ExpiringKeys))
		case rdb.KindKey:
			w.Entry(record.Key, func(w *rdb.Writer) rdb.Type { return f.Transcode(w, record.Type, version) })
		}
	})
	var file bytes.Buffer
	fw := rdb.NewFileWriter(&file, version)
	must(fw.Write(w.Bytes))
	err = errors.Join(err, fw.Close())
	return file.Bytes(), err
}

type starter func(testing.TB, ...string) *testkit.Redis

func startOn(t *testing.T, start starter, file []byte, settings ...string) *testkit.Conn {
	t.Helper()
	dir := t.TempDir()
	if file != nil {
		must(0, os.WriteFile(filepath.Join(dir, "dump.rdb"), file, 0o600))
	}
	server := testkit.Dial(t, start(t, append(settings, "--dir", dir, "--enable-debug-command", "yes")...).Addr)
	testkit.Eventually(t, "the file is loaded", func() bool { return server.Do("PING").Err() == nil })
	return server
}

func fixtures() map[string][]byte {
	files := map[string][]byte{}
	for _, path := range must(filepath.Glob("testdata/*.rdb")) {
		files[filepath.Base(path)] = must(os.ReadFile(path))
	}
	return files
}

func record(t *testing.T, name, program string) {
	port := testkit.FreePort(t)
	cmd := exec.Command(program, "--bind", "127.0.0.1", "--port", strconv.Itoa(port), "--dir", t.TempDir(), "--maxmemory-policy", "allkeys-lru")
	testkit.Start(t, cmd).AwaitListening(t, testkit.Loopback(port))
	server := testkit.Dial(t, testkit.Loopback(port))
	fill(server)
	must(0, os.WriteFile("testdata/"+name+".rdb", save(t, server), 0o644))
}

func TestEveryServersFileHoldsTheSameData(t *testing.T) {
	if name, program, ok := strings.Cut(*recordWith, "="); ok {
		record(t, name, program)
	}
	reference := startOn(t, testkit.StartRedis, nil)
	fill(reference)
	want := describe(reference)
	for name, file := range fixtures() {
		for _, version := range []rdb.Version{rdb.VersionRedis5, rdb.VersionRedis72} {
			rewritten, err := rewrite(iotest.OneByteReader(bytes.NewReader(file)), version)
			if err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			if got := describe(startOn(t, testkit.StartRedis, rewritten)); got != want {
				t.Errorf("%s, written again in version %d, holds %q, want %q", name, version, got, want)
			}
		}

		reference.Do("FLUSHALL")
		err := records(bytes.NewReader(file), func(f *rdb.File, record *rdb.Record) {
			if record.Kind == rdb.KindKey {
				value, _ := f.Value(1 << 20)
				payload := must(rdb.Payload(record.Type, value, rdb.VersionRedis70))
				reference.Do("SELECT", strconv.Itoa(record.DB))
				reference.Expect("+OK\r\n", "RESTORE", string(record.Name), fmt.Sprint(max(record.DeadlineMillis, 0)), string(payload), "ABSTTL")
			}
		})
		reference.Do("SELECT", "0")
		if got := describe(reference); err != nil || got != want {
			t.Errorf("%s, restored key by key, holds %q (%v), want %q", name, got, err, want)
		}
	}
}

func TestFieldDeadlinesCrossBetweenRedisAndValkey(t *testing.T) {
	servers := []starter{testkit.StartRedis8, testkit.StartValkey}
	for i, start := range servers {
		source := startOn(t, start, nil)
		for key, value := range map[string]string{"small": "v", "large": strings.Repeat("v", 100)} {
			source.Do("HSET", key, "a", value, "b", "2", "3", "c")
			source.Do("HPEXPIREAT", key, farDeadline, "FIELDS", "1", "b")
			source.Do("HPEXPIREAT", key, "4000000070000", "FIELDS", "1", "3")
		}
		file := save(t, source)
		version := rdb.VersionOf(resp.InfoFields(startOn(t, servers[1-i], nil).Do("INFO", "server").String()))
		target := startOn(t, servers[1-i], must(rewrite(bytes.NewReader(file), version)))
		for _, key := range []string{"small", "large"} {
			for _, command := range []string{"HPEXPIRETIME " + key + " FIELDS 3 a b 3", "HMGET " + key + " a b 3"} {
				target.Expect(string(source.Do(strings.Fields(command)...).Raw), strings.Fields(command)...)
			}
		}
		if _, err := rewrite(bytes.NewReader(file), rdb.VersionRedis72); !errors.Is(err, rdb.ErrUnsupported) {
			t.Errorf("Redis 7.2 was to get field deadlines: %v", err)
		}
	}
}

func TestWhatOnlyRedis8HasIsPassedOnRawOrRefusedByName(t *testing.T) {
	source := startOn(t, testkit.StartRedis8, nil, "--cluster-enabled", "yes", "--cluster-port", strconv.Itoa(testkit.FreePort(t)), "--maxmemory-policy", "allkeys-lfu")
	source.Do("CLUSTER", "ADDSLOTSRANGE", "0", "16383")
	testkit.Eventually(t, "the cluster is up", func() bool { return source.Do("GET", "k").Err() == nil })
	const library = "#!lua name=library\nredis.register_function('f', function() end)"
	source.Do("FUNCTION", "LOAD", library)
	for _, command := range []string{
		"ARSET array 5 short 12 1.5 a-string-that-is-not-short", "ARINSERT array next", "VADD vectors VALUES 2 1 2 element",
		"XADD released 1-1 f v", "XGROUP CREATE released g 0", "XREADGROUP GROUP g c STREAMS released >", "XNACK released g FAIL IDS 1 1-1",
		"XADD once IDMP producer message * f v",
	} {
		must(0, source.Do(strings.Fields(command)...).Err())
	}
	target, older := startOn(t, testkit.StartRedis8, nil), startOn(t, testkit.StartRedis, nil)
	var seen []string
	err := records(bytes.NewReader(save(t, source)), func(f *rdb.File, record *rdb.Record) {
		if record.Kind == rdb.KindLibrary && string(record.Text) == library {
			seen = append(seen, "library")
		}
		if record.Kind != rdb.KindKey {
			return
		}
		value, _ := f.Value(1 << 20)
		target.Expect("+OK\r\n", "RESTORE", string(record.Name), "0", string(must(rdb.Payload(record.Type, value, rdb.VersionRedis88))))
		payload, err := rdb.Payload(record.Type, value, rdb.VersionRedis72)
		if err == nil && record.Module == "" {
			older.Expect("+OK\r\n", "RESTORE", string(record.Name), "0", string(payload))
		}
		seen = append(seen, fmt.Sprintf("%s%s refused=%t counted=%t", record.Name, ":"+record.Module, errors.Is(err, rdb.ErrUnsupported), record.Frequency != rdb.Unset))
	})
	slices.Sort(seen)
	want := []string{"array: refused=true counted=true", "library", "once: refused=false counted=true", "released: refused=true counted=true", "vectors:vectorset refused=false counted=true"}
	if err != nil || !slices.Equal(seen, want) {
		t.Errorf("read %q (%v), want %q", seen, err, want)
	}
}

func TestDamageAnywhereIsFoundAndPlaced(t *testing.T) {
	file := fixtures()["redis-8.8.rdb"]
	for offset := range file {
		flipped := bytes.Clone(file)
		flipped[offset] ^= 0x10
		for _, damaged := range [][]byte{flipped, file[:offset]} {
			err := records(bytes.NewReader(damaged), func(*rdb.File, *rdb.Record) {})
			if placed, ok := errors.AsType[*rdb.Error](err); !ok || placed.Offset > int64(len(damaged)) {
				t.Fatalf("damage at %d of %d bytes gave %v", offset, len(damaged), err)
			}
		}
	}
	_, err := rewrite(strings.NewReader("REDIS0011\x10\x03key\x03bad"), rdb.VersionRedis72)
	if want := `offset 18, key "key": corrupt value`; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

// repeated is a source that gives the same bytes for ever.
type repeated struct {
	unit []byte
	at   int
}

func (r *repeated) Read(p []byte) (int, error) {
	n := copy(p, r.unit[r.at:])
	r.at = (r.at + n) % len(r.unit)
	return n, nil
}

func TestAHugeValueIsReadInBoundedMemoryAfterItWasTooLongToHold(t *testing.T) {
	const elements, maxHeapBytes = 100_000, 16 << 20
	var head, element rdb.Writer
	key := rdb.NewKey([]byte("huge"))
	key.Type = rdb.TypeList
	head.Key(key)
	head.Length(elements)
	element.String(bytes.Repeat([]byte("x"), 1000))
	f := must(rdb.Open(io.MultiReader(
		strings.NewReader("REDIS0009"), bytes.NewReader(head.Bytes), io.LimitReader(&repeated{unit: element.Bytes}, elements*int64(len(element.Bytes))),
		strings.NewReader("\xff\x00\x00\x00\x00\x00\x00\x00\x00commands"))))
	record := must(f.Next())
	if _, ok := f.Value(1 << 20); ok {
		t.Fatal("100 MB passed for 1 MB")
	}
	var memory runtime.MemStats
	read := 0
	f.Elements(record.Type, func(element []byte) {
		if read += len(element) / 1000; read == elements-1 {
			runtime.GC()
			runtime.ReadMemStats(&memory)
		}
	})
	if read != elements || string(record.Name) != "huge" || memory.HeapAlloc > maxHeapBytes {
		t.Errorf("read %d elements of %q with %d bytes in use", read, record.Name, memory.HeapAlloc)
	}
	const headerBytes, endBytes = 9, 9
	sizeBytes := int64(headerBytes + len(head.Bytes) + elements*len(element.Bytes) + endBytes)
	if _, err := f.Next(); !errors.Is(err, io.EOF) || f.Offset() != sizeBytes {
		t.Errorf("the file ended with %v, or not before what follows it", err)
	}
}

// manyKeys returns a file that is many buffers long, with values of up to maxBytes.
func manyKeys(keys, maxBytes int) []byte {
	var file bytes.Buffer
	fw := rdb.NewFileWriter(&file, rdb.VersionRedis5)
	for i := range keys {
		var w rdb.Writer
		w.Key(rdb.NewKey(strconv.AppendInt(nil, int64(i), 10)))
		w.String(bytes.Repeat([]byte{'a' + byte(i%26)}, i*7919%maxBytes))
		must(fw.Write(w.Bytes))
	}
	must(0, fw.Close())
	return file.Bytes()
}

func TestRecordsStayWholeAcrossBuffers(t *testing.T) {
	const keys, maxBytes = 200, 400_000
	read := 0
	err := records(iotest.HalfReader(bytes.NewReader(manyKeys(keys, maxBytes))), func(f *rdb.File, record *rdb.Record) {
		want := bytes.Repeat([]byte{'a' + byte(read%26)}, read*7919%maxBytes)
		r := f.Reader
		if value, ok := f.Value(maxBytes / 2); ok {
			r = rdb.NewReader(value)
		} else if read%2 == 0 {
			f.CopyValue(func(piece []byte) { value = append(value, piece...) })
			r = rdb.NewReader(value)
		}
		if !bytes.Equal(r.String(), want) || string(record.Name) != strconv.Itoa(read) {
			t.Errorf("key %d has changed", read)
		}
		read++
	})
	if err != nil || read != keys {
		t.Errorf("read %d keys: %v", read, err)
	}
}

func BenchmarkReadingAMillionKeys(b *testing.B) {
	file := manyKeys(1_000_000, 64)
	b.SetBytes(int64(len(file)))
	for b.Loop() {
		must(0, records(bytes.NewReader(file), func(f *rdb.File, _ *rdb.Record) { f.String() }))
	}
}

func FuzzAFileThatDecodesCanBeSkippedAndReadAgain(f *testing.F) {
	for _, file := range fixtures() {
		f.Add(append(file[:len(file)-8], make([]byte, 8)...)) // without a checksum
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		skipErr := records(bytes.NewReader(file), func(f *rdb.File, _ *rdb.Record) { f.Value(20) })
		rewritten, err := rewrite(bytes.NewReader(file), rdb.VersionRedis88)
		if err != nil {
			return
		}
		again, err := rewrite(bytes.NewReader(rewritten), rdb.VersionRedis88)
		if skipErr != nil || err != nil || len(again) != len(rewritten) {
			t.Errorf("skipping gave %v; reading again %v, and %d bytes for %d", skipErr, err, len(again), len(rewritten))
		}
	})
}
