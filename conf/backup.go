package conf

import "time"

const (
	defaultBackupsKept = 7
	// minBackupInterval is the precision of the time in a backup's name.
	minBackupInterval = time.Second
	// maxBackupHold is well short of the time after which a held command is refused.
	maxBackupHold = 5 * time.Second
)

// Backup is a pool's schedule of backups. The zero value is none.
type Backup struct {
	// Dir gets a folder for each backup.
	Dir   string
	Every time.Duration
	// Keep is how many of the newest stay.
	Keep int
	// HoldLimit bounds each attempt to hold the clients. Zero means the default.
	HoldLimit time.Duration
}

func (b *Backup) decode(s setting) error {
	b.Keep = defaultBackupsKept
	err := fields{
		"dir":        nonEmptyText(&b.Dir),
		"every":      duration(&b.Every),
		"keep":       number(&b.Keep, 1, maxNumber),
		"hold_limit": duration(&b.HoldLimit),
	}.decode(s)
	switch {
	case err != nil:
		return err
	case b.Dir == "":
		return s.at("dir").errorf("missing; give the folder that backups go into")
	case b.Every < minBackupInterval:
		return s.at("every").errorf("give the time between backups, %v or more", minBackupInterval)
	case b.HoldLimit > maxBackupHold:
		return s.at("hold_limit").errorf("clients can be held for at most %v", maxBackupHold)
	}
	return nil
}
