//go:build linux

package test

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// startAmongMounts serves a pool in a mount namespace, which a script prepares in the proxy's folder.
func startAmongMounts(t *testing.T, script, pool string) *keyway {
	unshare := []string{"--map-root-user", "--mount", "sh", "-ec"}
	if output, err := exec.Command("unshare", append(unshare, `mount -t tmpfs none "$0"`, t.TempDir())...).CombinedOutput(); err != nil {
		t.Skipf("%s is skipped: this machine gives it no mounts of its own: %v %s", t.Name(), err, output)
	}
	k := newKeyway(t)
	cmd := exec.Command("unshare", append(append(unshare, script+`; exec "$0" "$@"`), k.serveCommand(k.poolFlags(pool)...).Args...)...)
	cmd.Dir = k.dir
	k.launch(cmd)
	return k
}

func TestABackupIsRefusedWhereItWouldVanish(t *testing.T) {
	t.Parallel()
	k := startAmongMounts(t, "mkdir -p tmp run systemd-private-1-keyway.service-x/tmp; ln -s tmp link; "+
		"mount --bind systemd-private-1-keyway.service-x/tmp tmp; mount -t tmpfs none run", "embedded: 1")
	k.refuse([]string{"backup", "tmp/new/saved"}, "is private to the proxy's systemd unit", "/var/backups/keyway")
	k.refuse([]string{"backup", "link/saved"}, "is private to the proxy's systemd unit")
	k.refuse([]string{"backup", "run/saved"}, "is in memory")
	k.operate("backup", "saved")
	must(t, os.Rename(filepath.Join(k.dir, "saved"), filepath.Join(k.dir, "tmp", "saved")))
	k.refuse([]string{"restore", "tmp/saved"}, "has a /tmp and a /var/tmp of its own")
}

func TestTooLittleDiskIsFoundBeforeAnythingIsBegun(t *testing.T) {
	const smallDisk = "mkdir keyway-data; mount -t tmpfs -o size=1m none keyway-data"
	overBothServers(t, func(t *testing.T, start serverKind) {
		shard := start(t)
		k := startAmongMounts(t, smallDisk, `shards: [{name: a, primary: "`+shard.Addr+`"}]`)
		value := make([]byte, 10_000)
		_, _ = rand.NewChaCha8([32]byte{}).Read(value)
		setMany(k.dial(), "k", 300, string(value))
		k.refuse([]string{"backup", "keyway-data/saved"}, "lacks the room: about 2.")
		expectEqual(t, infoOf(t, shard)["sync_full"], "0")

		k.operate("backup", "saved")
		k.refuse([]string{"restore", "saved", "--replace"}, "keyway-data lacks the room")
		k.dial().Expect(":300\r\n", "DBSIZE")

		embedded := startAmongMounts(t, smallDisk, "embedded: 1")
		embedded.refuse([]string{"restore", filepath.Join(k.dir, "saved")}, "keyway-data lacks the room")
		embedded.dial().Expect(":0\r\n", "DBSIZE")
	})
}
