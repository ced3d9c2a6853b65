package aof_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"testing"

	"keyway/backend/internal/persist/aof"
	"keyway/internal/redis/command"
	"keyway/internal/redis/rdb"
	"keyway/internal/redis/resp"
)

// recorder keeps the commands that a store would have applied.
type recorder struct{ applied, queued []byte }

func (*recorder) LoadSnapshot(file *rdb.File) error {
	for {
		if _, err := file.Next(); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (r *recorder) Apply(args [][]byte) error {
	isOpen := command.Is(args[0], "multi") || r.queued != nil && !command.Is(args[0], "exec")
	if r.queued = resp.AppendCommand(r.queued, args...); !isOpen {
		r.applied, r.queued = append(r.applied, r.queued...), nil
	}
	return nil
}

func replay(content []byte) (applied []byte, wholeBytes int64, err error) {
	var r recorder
	wholeBytes, err = aof.Replay(bytes.NewReader(content), int64(len(content)), &r)
	return r.applied, wholeBytes, err
}

func fixture(t testing.TB, name string) []byte {
	content, err := os.ReadFile("../../../testdata/folder-v1/appendonlydir/appendonly.aof." + name)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func TestALogCutAtAnyByteGivesTheWholeUnitsBeforeTheCut(t *testing.T) {
	content := fixture(t, "2.incr.aof")
	var ends []int64
	for size := range len(content) + 1 {
		applied, wholeBytes, err := replay(content[:size])
		if err != nil || !bytes.Equal(applied, content[:wholeBytes]) {
			t.Fatalf("cut at %d: %d bytes are whole and %d applied: %v", size, wholeBytes, len(applied), err)
		}
		ends = append(ends, wholeBytes)
	}
	// Nothing, SELECT, a transaction, BF.ADD, and the transaction that XREADGROUP became.
	if ends = slices.Compact(ends); len(ends) != 5 || ends[4] != int64(len(content)) {
		t.Errorf("the units end at %v", ends)
	}
}

// Whatever is accepted must be accepted whole, and mean the same, once it is cut as told.
func FuzzReplay(f *testing.F) {
	commands := fixture(f, "2.incr.aof")
	f.Add(commands)
	f.Add(append(fixture(f, "2.base.rdb"), commands[:100]...))
	f.Add([]byte("#TS:1\r\n*1\r\n$4\r\nPING\r\n*2\r\n$99999999\r\n\x00\x00"))
	f.Fuzz(func(t *testing.T, content []byte) {
		applied, wholeBytes, err := replay(content)
		if err != nil {
			return
		}
		again, stillWhole, err := replay(content[:wholeBytes])
		if err != nil || stillWhole != wholeBytes || !bytes.Equal(again, applied) {
			t.Errorf("cut to %d bytes, %d are whole: %v", wholeBytes, stillWhole, err)
		}
	})
}

func FuzzManifest(f *testing.F) {
	f.Add(fixture(f, "manifest"))
	f.Add([]byte("# note\nfile \"a b\" seq 1 type h\nfile c seq 2 type i startoffset 0\nfile d seq 7 type b\n"))
	f.Fuzz(func(t *testing.T, content []byte) {
		manifest, err := aof.ParseManifest(content)
		if (err == nil) == (len(manifest) == 0) {
			t.Errorf("%d files, and the error is %v", len(manifest), err)
		}
		for _, file := range manifest {
			if file.Name == ".." || bytes.ContainsRune([]byte(file.Name), '/') {
				t.Errorf("%q is outside the folder", file.Name)
			}
		}
	})
}
