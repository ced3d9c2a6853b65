package rescue

import (
	"bytes"
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"keyway/internal/redis/resp"
)

func encode(lines string) (stream []byte) {
	for line := range strings.SplitSeq(lines, ";") {
		stream = resp.AppendCommand(stream, strings.Fields(line)...)
	}
	return stream
}

func TestOnlyWritesAreCopiedAndEachHasItsDatabase(t *testing.T) {
	for _, c := range []struct {
		stream, want string
		known        bool
		writes       int
		err          error
	}{
		{"PING;SELECT 2;SPUBLISH c 1;REPLCONF GETACK *;FUNCTION DELETE keyway_fence_1", "SELECT 2", false, 0, nil},
		{"PING;SET a 1;MULTI;DEL b;SELECT 1;DEL c;EXEC", "SELECT 3;SET a 1;MULTI;DEL b;SELECT 1;DEL c;EXEC", true, 3, nil},
		{"SELECT 1;FLUSHDB", "SELECT 1;FLUSHDB", false, 1, nil},
		{"SET a 1", "", false, 0, errNoDatabase},
		{"FLUSHDB", "", true, 0, errNoDatabase},
	} {
		var file bytes.Buffer
		stream := encode(c.stream)
		source := Source{End: int64(len(stream)), Database: 3, KnowsDatabase: c.known}
		writes, err := copyWrites(&file, bytes.NewReader(append(stream, encode("SET after end")...)), source)
		if writes != c.writes || !errors.Is(err, c.err) || err == nil && !bytes.Equal(file.Bytes(), encode(c.want)) {
			t.Errorf("%s: %d writes, %v: %q", c.stream, writes, err, file.Bytes())
		}
	}
	if _, err := copyWrites(new(bytes.Buffer), bytes.NewReader(encode("SELECT 0;SET a 1")), Source{End: 1000}); err == nil {
		t.Error("a stream that ends early counts as saved")
	}
}

func TestAFolderDropsOnlyItsOwnOldFilesAndLeavesTheDiskRoom(t *testing.T) {
	folder := Folder{Path: t.TempDir()}
	ages := map[string]time.Duration{"kept.aof": Retention - time.Hour, "kept.txt": 2 * Retention, "kept.part": 0, "old.rdb": Retention + time.Hour, "old.part": 2 * time.Hour}
	for name, age := range ages {
		path, then := filepath.Join(folder.Path, name), time.Now().Add(-age)
		if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Chtimes(path, then, then)); err != nil {
			t.Fatal(err)
		}
	}
	if err := folder.Prepare(); err != nil {
		t.Fatal(err)
	}
	for name := range ages {
		if _, err := os.Stat(filepath.Join(folder.Path, name)); (err == nil) != strings.HasPrefix(name, "kept") {
			t.Errorf("%s: %v", name, err)
		}
	}

	folder.Reserve = math.MaxInt64
	file, err := folder.newDraft()
	if err != nil {
		t.Fatal(err)
	}
	defer file.discard()
	if _, err := file.Write(make([]byte, checkEveryBytes)); err == nil || folder.Prepare() == nil {
		t.Error("it writes to a disk that lacks the room")
	}
}
