package psync_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"keyway/internal/redis/psync"
	"keyway/internal/redis/rdb"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

func connect(t *testing.T, config psync.Config, from psync.Position) *psync.Link {
	t.Helper()
	link, err := psync.Connect(t.Context(), config, from)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { link.Close() })
	return link
}

func snapshotKeys(t *testing.T, link *psync.Link) (keys []string) {
	t.Helper()
	snapshot, _, err := link.Snapshot()
	var file *rdb.File
	if err == nil {
		file, err = rdb.Open(snapshot)
	}
	for err == nil {
		var record *rdb.Record
		if record, err = file.Next(); err == nil && record.Kind == rdb.KindKey {
			keys = append(keys, string(record.Name))
		}
	}
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	return keys
}

// await returns the offset after the next command that has the given words.
func await(t *testing.T, commands *psync.Commands, words string) int64 {
	t.Helper()
	for {
		command, err := commands.Next()
		if err != nil {
			t.Fatal(err)
		}
		if string(bytes.Join(command.Args, []byte(" "))) == words {
			return command.End
		}
	}
}

func TestALinkTakesASnapshotFollowsAndResumes(t *testing.T) {
	servers := map[string]func(testing.TB, ...string) *testkit.Redis{"Redis 7": testkit.StartRedis, "Redis 8": testkit.StartRedis8, "Valkey": testkit.StartValkey}
	for name, start := range servers {
		for _, diskless := range []string{"yes", "no"} {
			t.Run(name+" diskless "+diskless, func(t *testing.T) {
				t.Parallel()
				address := start(t, "--repl-diskless-sync", diskless, "--repl-diskless-sync-delay", "0", "--repl-ping-replica-period", "3600", "--requirepass", "secret").Addr
				primary, config := testkit.Dial(t, address), psync.Config{Address: address, Password: "secret", ListeningPort: 1234}
				primary.Do("AUTH", "secret")
				primary.Do("HSET", "before", "f", "v")
				primary.Do("HEXPIRE", "before", "1000", "FIELDS", "1", "f") // A type of its own, where the server has it.

				link := connect(t, config, psync.Position{})
				if keys := snapshotKeys(t, link); !link.Full || fmt.Sprint(keys) != "[before]" {
					t.Fatalf("the snapshot has %q", keys)
				}
				primary.Do("SET", "after", "1")
				offset := await(t, psync.NewCommands(link, link.Start.Offset), "SET after 1")
				info := resp.InfoFields(primary.Do("INFO", "replication").String())
				if info["master_repl_offset"] != fmt.Sprint(offset) || info["master_replid"] != link.Start.ID || !strings.Contains(info["slave0"], "port=1234,state=online,offset=0,") {
					t.Errorf("at offset %d of %s, the primary says %v", offset, link.Start.ID, info)
				}
				link.Close()

				primary.Do("SET", "meanwhile", "2")
				var acknowledged atomic.Int64
				config.Acknowledged = acknowledged.Load
				link = connect(t, config, psync.Position{ID: link.Start.ID, Offset: offset})
				if link.Full {
					t.Fatal("the backlog was not used")
				}
				acknowledged.Store(await(t, psync.NewCommands(link, link.Start.Offset), "SET meanwhile 2"))
				primary.Expect(":1\r\n", "WAIT", "1", "0")
			})
		}
	}
}

func TestAPrimaryThatDeniesReplicationIsToldFromOneThatIsNotReady(t *testing.T) {
	guarded := testkit.StartRedis(t, "--requirepass", "secret", "--user", "reader", "on", ">word", "+@read").Addr
	for command, config := range map[string]psync.Config{
		"AUTH answered \"WRONGPASS":     {Address: guarded, Password: "wrong"},
		"REPLCONF answered \"NOAUTH":    {Address: guarded},
		"REPLCONF answered \"NOPERM":    {Address: guarded, User: "reader", Password: "word"},
		"PSYNC answered \"ERR unknown ": {Address: testkit.StartRedis(t, "--rename-command", "PSYNC", "").Addr},
	} {
		_, err := psync.Connect(t.Context(), config, psync.Position{})
		if _, isDenied := errors.AsType[*psync.DeniedError](err); !isDenied || !strings.Contains(err.Error(), command) {
			t.Errorf("got %v, want a denial with %s", err, command)
		}
	}
	orphan := testkit.StartRedis(t, "--replicaof", "127.0.0.1", fmt.Sprint(testkit.FreePort(t))).Addr
	_, err := psync.Connect(t.Context(), psync.Config{Address: orphan}, psync.Position{})
	if _, isDenied := errors.AsType[*psync.DeniedError](err); isDenied || err == nil {
		t.Errorf("a replica without its primary gave %v", err)
	}
}

func TestADenialDoesNotQuoteThePassword(t *testing.T) {
	config := psync.Config{Address: testkit.StartRedis(t, "--rename-command", "AUTH", "").Addr, Password: "hunter2"}
	if _, err := psync.Connect(t.Context(), config, psync.Position{}); err == nil || strings.Contains(err.Error(), config.Password) {
		t.Errorf("got %v", err)
	}
}

// script is a primary that answers the handshake, and then sends the given bytes.
type script struct {
	net.Conn
	io.Reader
}

func (s script) Read(p []byte) (int, error) { return s.Reader.Read(p) }
func (script) Write(p []byte) (int, error)  { return len(p), nil }

func scripted(t *testing.T, cut func(io.Reader) io.Reader, sent string) *psync.Link {
	return connect(t, psync.Config{Dial: func(context.Context, string) (net.Conn, error) {
		conn, _ := net.Pipe()
		return script{conn, cut(strings.NewReader("+OK\r\n-ERR no\r\n\n\n+FULLRESYNC id 100\r\n\n\n" + sent))}, nil
	}}, psync.Position{})
}

func TestASnapshotEndsExactlyHoweverItIsCut(t *testing.T) {
	mark := strings.Repeat("ab", 20)
	file, stream := "file with "+mark[:39]+" in it", "*1\r\n$4\r\nPING\r\n"
	for _, sent := range []string{"$EOF:" + mark + "\r\n" + file + mark, fmt.Sprintf("$%d\r\n%s", len(file), file)} {
		for _, cut := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.DataErrReader} {
			link := scripted(t, cut, sent+stream)
			snapshot, _, _ := link.Snapshot()
			got, err := io.ReadAll(snapshot)
			conn, unread, releaseErr := link.Release()
			if err != nil || releaseErr != nil {
				t.Fatal(err, releaseErr)
			}
			if rest, _ := io.ReadAll(conn); string(got) != file || string(unread)+string(rest) != stream {
				t.Errorf("read %q, then %q and %q", got, unread, rest)
			}
			snapshot, _, _ = scripted(t, cut, sent[:len(sent)-1]).Snapshot()
			if _, err := io.ReadAll(snapshot); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("a snapshot that was cut short ended with %v", err)
			}
		}
	}
}

func TestASilentPrimaryEndsTheWait(t *testing.T) {
	relay := testkit.NewRelay(t, testkit.StartRedis(t).Addr)
	relay.Stall()
	if _, err := psync.Connect(t.Context(), psync.Config{Address: relay.Addr, Timeout: 200 * time.Millisecond}, psync.Position{}); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("got %v, want a timeout", err)
	}
}

func TestCommandsOfAnySizeKeepTheirOffsets(t *testing.T) {
	var stream []byte
	var ends []int64
	for _, size := range []int{0, 70_000, 1, 1 << 20, 5} {
		stream = resp.AppendCommand(append(stream, '\n'), "SET", strings.Repeat("k", size))
		ends = append(ends, 100+int64(len(stream)))
	}
	for want, sent := range map[error][]byte{io.EOF: stream, io.ErrUnexpectedEOF: append(stream, "*2\r\n"...)} {
		commands := psync.NewCommands(iotest.HalfReader(bytes.NewReader(sent)), 100)
		for _, end := range ends {
			if command, err := commands.Next(); err != nil || command.End != end || !bytes.Equal(command.Raw, resp.AppendCommand(nil, command.Args...)) {
				t.Fatalf("the command that ends at %d ended at %d: %v", end, command.End, err)
			}
		}
		if _, err := commands.Next(); !errors.Is(err, want) {
			t.Errorf("the stream ended with %v, want %v", err, want)
		}
	}
}
