package backup

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/prometheus/procfs"
)

// mounts are the file systems that this process sees, in the order mounted. Only Linux lists them.
type mounts []*procfs.MountInfo

func currentMounts() mounts {
	table, _ := procfs.GetMounts()
	return table
}

// of returns the mount that has a path without links, or an empty one.
func (table mounts) of(path string) (found procfs.MountInfo) {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for _, mount := range table {
		point := strings.TrimSuffix(unescape.Replace(mount.MountPoint), "/")
		if strings.HasPrefix(path+"/", point+"/") && len(mount.MountPoint) >= len(found.MountPoint) {
			found = *mount
		}
	}
	return found
}

// isPrivate recognises the /tmp and /var/tmp of a unit with PrivateTmp.
func isPrivate(mount procfs.MountInfo) bool { return strings.Contains(mount.Root, "/systemd-private-") }

// transience says why what is put in dir would be lost, or is empty. A proxy that keeps its
// own data on a passing file system is not meant to outlast it, and may back up there too.
func (table mounts) transience(dir, dataDir string) string {
	switch mount := table.of(dir); {
	case isPrivate(mount):
		return "is private to the proxy's systemd unit, and is deleted when that stops"
	case mount.MajorMinorVer == table.of(dataDir).MajorMinorVer:
	case mount.FSType == "tmpfs" || mount.FSType == "ramfs" || mount.FSType == "devtmpfs":
		return "is in memory (" + mount.FSType + "), and does not outlast a restart"
	case mount.FSType == "overlay":
		return "is in the proxy's container and on no volume, and is deleted with the container"
	}
	return ""
}

// checkLasting refuses a folder in which a backup would be out of sight, or vanish.
func (p *Pool) checkLasting(dir string) error {
	if reason := currentMounts().transience(nearestExisting(dir), nearestExisting(p.SpoolDir)); reason != "" {
		return fmt.Errorf("%s %s; give a folder that lasts, such as one in /var/backups/keyway or on a volume", dir, reason)
	}
	return nil
}

// explainMissing adds to an error about a path that the operator may well see.
func explainMissing(path string, err error) error {
	if errors.Is(err, fs.ErrNotExist) && isPrivate(currentMounts().of(nearestExisting(path))) {
		return fmt.Errorf("%w; the proxy's systemd unit has a /tmp and a /var/tmp of its own, so put it elsewhere, such as in /var/backups/keyway", err)
	}
	return err
}
