package state

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

// The files in testdata/fleet-v1 stand for users' data. Never write them again.
func TestWhatAFolderKnowsOfItsFleetOpensInVersion1(t *testing.T) {
	pool := &Pool{path: "testdata/fleet-v1/main" + recordSuffix}
	want := Claims{Own: []string{"1c9a6f0e-k3vq7d2mxa/1"}, Listed: []Claimant{
		{Name: "1c9a6f0e-k3vq7d2mxa/1", Admin: "proxy-1.example:7380", AdminTLS: true}, {Name: "1c9a6f0e-p5wz2h6nqb/3", Evicted: true},
	}}
	if got, err := pool.ReadClaims(); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("the claims are %+v, with error %v", got, err)
	}
	if keys := pool.readPeerKeys(); len(keys) != 2 {
		t.Errorf("the keys are %q", keys)
	}
}

func TestWhatALaterReleaseKnowsOfItsFleetIsNotMisread(t *testing.T) {
	pool := &Pool{path: filepath.Join(t.TempDir(), "main"+recordSuffix)}
	for path, content := range map[string]string{pool.claimsPath(): `{"version":2,"own":["a/1"]}`, pool.peerKeysPath(): "version 2\nkey\n"} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := pool.ReadClaims(); err == nil || !strings.Contains(err.Error(), "version 2") || got.Own != nil {
		t.Errorf("the claims are %+v, with error %v", got, err)
	}
	if keys := pool.readPeerKeys(); keys != nil {
		t.Errorf("the keys are %q", keys)
	}
}
