package handover

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"reflect"
	"testing"

	"golang.org/x/sys/unix"

	"keyway/proxy"
)

// The messages in testdata/v1.jsonl are those of a running release. Never write them again.
func TestWhatFormatVersion1HandsOverIsTakenWhole(t *testing.T) {
	messages, err := os.ReadFile("testdata/v1.jsonl")
	pair, pairErr := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	for line := range bytes.Lines(messages) {
		var rights []byte
		if !bytes.HasPrefix(line, []byte(`{"version"`)) {
			rights = unix.UnixRights(int(os.Stderr.Fd()))
		}
		err = errors.Join(err, unix.Sendmsg(pair[0], append(binary.BigEndian.AppendUint32(nil, uint32(len(line))), line...), rights, nil, 0))
	}
	if err := errors.Join(err, pairErr, unix.Close(pair[0])); err != nil {
		t.Fatal(err)
	}
	predecessor, files, err := inherit(os.NewFile(uintptr(pair[1]), "predecessor"))
	if err != nil || len(files) != 1 || files["pool 127.0.0.1:7379"] == nil {
		t.Fatalf("got %v, %v", files, err)
	}
	defer predecessor.Close()
	want := proxy.Handover{Pool: "main", User: "app", RESP3: true, Database: 3, Name: "n", LibraryName: "l", LibraryVersion: "1", Input: []byte("PING\r\n")}
	if got, file, err := Receive[proxy.Handover](predecessor); err != nil || file == nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v, %v", got, file, err)
	}
	if _, _, err := Receive[proxy.Handover](predecessor); !errors.Is(err, io.EOF) {
		t.Errorf("the end came as %v", err)
	}
}
