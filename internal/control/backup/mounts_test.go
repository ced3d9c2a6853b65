package backup

import (
	"strings"
	"testing"
)

func TestAFolderLastsUnlessItsMountIsMoreFleetingThanTheProxysData(t *testing.T) {
	t.Parallel()
	table := mounts{
		{MajorMinorVer: "0:1", Root: "/", MountPoint: "/", FSType: "overlay"},
		{MajorMinorVer: "8:1", Root: "/volumes/data", MountPoint: "/data", FSType: "ext4"},
		{MajorMinorVer: "8:1", Root: "/tmp", MountPoint: "/tmp", FSType: "ext4"},
		{MajorMinorVer: "8:1", Root: "/tmp/systemd-private-1-keyway.service-x/tmp", MountPoint: "/tmp", FSType: "ext4"},
		{MajorMinorVer: "0:2", Root: "/", MountPoint: "/run", FSType: "tmpfs"},
		{MajorMinorVer: "8:2", Root: "/", MountPoint: `/run/my\040disk`, FSType: "xfs"},
	}
	for _, c := range []struct{ dir, dataDir, want string }{
		{"/data/backups", "/data", ""},
		{"/run/my disk/backups", "/data", ""},
		{"/tmp", "/data", "private"},
		{"/run/backups", "/data", "in memory"},
		{"/run/backups", "/run/keyway", ""},
		{"/database", "/data", "container"},
		{"/backups", "/keyway", ""},
	} {
		if got := table.transience(c.dir, c.dataDir); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s with data in %s: got %q, want %q", c.dir, c.dataDir, got, c.want)
		}
	}
}
