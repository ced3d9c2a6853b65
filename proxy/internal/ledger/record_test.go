package ledger_test

import (
	"bytes"
	"os"
	"reflect"
	"strings"
	"testing"

	"keyway/proxy/internal/ledger"
)

var intent = ledger.Record{
	Version: 1, Proxy: "proxy-1", Slot: "SLOT", Serial: 7, Shards: []string{"s0", "s1"}, Database: 3,
	Part: []byte("*2\r\n$4\r\nINCR\r\n$2\r\n\xff\x00\r\n"),
	Rest: []byte("*2\r\n$3\r\nDEL\r\n$1\r\nb\r\n"),
	Redo: []byte("*2\r\n$3\r\nDEL\r\n$1\r\nc\r\n"),
}

// The fixtures never change: a later release must finish what this one has begun.
func TestRecordsOfVersion1(t *testing.T) {
	t.Parallel()
	for file, want := range map[string]ledger.Record{"testdata/intent-v1.lua": intent, "testdata/mark-v1.lua": intent.Mark()} {
		code, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := ledger.Decode(code); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s gives %+v, %v", file, got, err)
		}
		if got := want.Encode(new(bytes.Buffer), 2); !bytes.Equal(got, code) {
			t.Errorf("%s is now written as %q", file, got)
		}
	}
}

func TestARecordThatCannotBeReadSaysWhy(t *testing.T) {
	t.Parallel()
	code := intent.Encode(new(bytes.Buffer), 0)
	for want, bad := range map[string][]byte{
		"corrupt":   code[:len(code)-9],
		"version 2": bytes.Replace(code, []byte(`"version":1`), []byte(`"version":2`), 1),
	} {
		if _, err := ledger.Decode(bad); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
