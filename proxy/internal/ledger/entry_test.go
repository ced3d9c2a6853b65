package ledger_test

import (
	"bytes"
	"os"
	"reflect"
	"strings"
	"testing"

	"keyway/proxy/internal/ledger"
)

var (
	header = ledger.Header{
		Pool: "main", User: "app", Database: 3, Databases: 16, Seed: 7, Widens: true, Scripts: []int{-1, 0}, Slots: []string{""},
		Commands: []byte("*2\r\n$4\r\nINCR\r\n$1\r\n\xff\r\n*3\r\n$5\r\nFCALL\r\n$1\r\nf\r\n$1\r\n0\r\n"), Sources: []string{"#!lua name=lib\n"},
	}
	entry = ledger.Entry{
		Proxy: "proxy-1", Run: "RUN", Index: 1, Check: 1 << 63, Claimed: []uint64{1, 0}, Stops: []ledger.Stop{{Step: 1, Calls: 2}},
		Reads: [][]byte{header.Encode(), []byte("$-1\r\n")}, Result: []byte("*1\r\n:1\r\n"),
	}
)

func TestEntriesOfVersion1(t *testing.T) {
	t.Parallel()
	stored, err := os.ReadFile("testdata/entry-v1.resp")
	if err != nil {
		t.Fatal(err)
	}
	got, err := ledger.DecodeEntry(stored)
	if err != nil || !ledger.IsEntry(stored) || !reflect.DeepEqual(got, entry) {
		t.Fatalf("got %+v, %v", got, err)
	}
	if got, err := ledger.DecodeHeader(got.Reads[0]); err != nil || !reflect.DeepEqual(got, header) {
		t.Errorf("got %+v, %v", got, err)
	}
	if encoded := append(entry.Encode(), entry.Result...); !bytes.Equal(encoded, stored) {
		t.Errorf("it is now written as %q", encoded)
	}
}

func TestAnEntryThatCannotBeReadSaysWhy(t *testing.T) {
	t.Parallel()
	stored := entry.Encode()
	for want, bad := range map[string][]byte{"corrupt": stored[:len(stored)-9], `version "2"`: bytes.Replace(stored, []byte("\r\n1\r\n"), []byte("\r\n2\r\n"), 1)} {
		if _, err := ledger.DecodeEntry(bad); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
