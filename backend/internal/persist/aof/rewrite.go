package aof

import (
	"cmp"
	"errors"
	"os"
	"slices"

	"keyway/backend/internal/persist/folder"
	"keyway/internal/base/durable"
)

// Rewrite replaces a log's files by a snapshot and the commands that follow it.
type Rewrite struct {
	// File is for the snapshot, which must be of the moment of [Log.BeginRewrite].
	File *os.File

	log  *Log
	base File
	tail *os.File
}

// BeginRewrite sends the commands from here on to a new file. A log that is whole
// lists it in the manifest at once, and so stays whole if the rewrite never ends.
func (l *Log) BeginRewrite() (*Rewrite, error) {
	l.Sync()
	if l.writeErr != nil {
		l.Abandon(l.writeErr)
	}
	temp, err := folder.CreateTemp(l.place.Dir)
	if err != nil {
		return nil, l.failRewrite(err)
	}
	if l.isWhole {
		// The manifest may or may not have changed, so neither file is safe to append to.
		if err = l.extend(); err != nil {
			l.Abandon(err)
		}
	} else {
		l.tail, err = folder.CreateTemp(l.place.Dir)
	}
	if err != nil {
		durable.Discard(temp)
		return nil, l.failRewrite(err)
	}
	l.written = l.appended
	return &Rewrite{File: temp, log: l, base: l.place.next(l.manifest, base), tail: l.tail}, nil
}

func (l *Log) failRewrite(cause error) error {
	if !l.isWhole {
		l.Abandon(cause)
	}
	return cause
}

// Publish names the complete snapshot. It may be called from any goroutine.
func (r *Rewrite) Publish() error { return durable.Publish(r.File, r.log.place.Path(r.base)) }

// Cancel ends a rewrite that is no longer wanted.
func (r *Rewrite) Cancel() {
	durable.Discard(r.File)
	os.Remove(r.log.place.Path(r.base))
	if r.log.tail == r.tail && !r.log.isWhole {
		r.log.Abandon(nil)
	}
}

// Finish switches to the new files, unless the snapshot has failed.
func (r *Rewrite) Finish(snapshotErr error) error {
	l, err := r.log, snapshotErr
	if err == nil && !l.isWhole {
		l.Sync()
		err = l.writeErr
	}
	if err == nil && l.tail != r.tail {
		err = cmp.Or(l.lossErr, errors.New("the log was abandoned during its rewrite"))
	}
	if err != nil {
		r.Cancel()
		return l.failRewrite(err)
	}
	manifest, err := r.commit()
	if err != nil { // The snapshot stays, since the manifest on the disk may name it.
		l.manifest = append(Manifest{r.base}, slices.DeleteFunc(l.manifest, func(file File) bool { return file.kind == base })...)
		l.Abandon(err)
		return err
	}
	obsolete := slices.DeleteFunc(l.manifest, func(file File) bool { return slices.Contains(manifest, file) })
	l.manifest, l.isWhole, l.lossErr = manifest, true, nil
	l.measure()
	l.background.Go(func() { // Removing a large file takes long.
		defer l.addProcessors()()
		for _, file := range obsolete {
			os.Remove(l.place.Path(file))
		}
	})
	return nil
}

func (r *Rewrite) commit() (Manifest, error) {
	l := r.log
	if !l.isWhole {
		next := l.place.next(l.manifest, incremental)
		l.manifest = append(l.manifest, next)
		if err := errors.Join(os.Rename(l.tail.Name(), l.place.Path(next)), durable.SyncDir(l.place.Dir)); err != nil {
			return nil, err
		}
	}
	manifest := Manifest{r.base, l.manifest[len(l.manifest)-1]}
	return manifest, l.place.writeManifest(manifest)
}
