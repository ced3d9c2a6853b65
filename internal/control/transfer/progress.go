package transfer

// Phase says how far a transfer has come.
type Phase uint8

// The phases.
const (
	// Copying lasts until every snapshot is on the targets.
	Copying Phase = iota
	Following
	// Finished follows a successful [Transfer.Finish].
	Finished
	Failed
)

func (p Phase) String() string { return [...]string{"copying", "following", "finished", "failed"}[p] }

// Progress describes a transfer at one moment.
type Progress struct {
	Phase Phase
	// Keys counts those copied from snapshots, of about EstimatedKeys.
	Keys, EstimatedKeys int64
	// Bytes counts what has been written to targets.
	Bytes int64
	// LagBytes is the part of the sources' streams that waits in the spools.
	LagBytes int64
	// DirtyKeys have to be copied again.
	DirtyKeys int64
	// Writes counts the sources' writes that have been followed, other than expiry.
	Writes int64
}

// Progress may be called at any time, from any goroutine.
func (t *Transfer) Progress() Progress {
	p := Progress{Phase: Following, Bytes: t.sentBytes.Load(), DirtyKeys: t.dirtyKeys.Load()}
	var sampled, waiting int64
	for _, f := range t.followers {
		moved, seen := f.movedKeys.Load(), f.seenKeys.Load()
		sampled += seen
		p.Keys += moved
		p.Writes += f.writes.Load()
		p.EstimatedKeys += moved
		p.LagBytes += max(0, f.source.stream.writtenBytes.Load()-f.appliedBytes.Load())
		select {
		case <-f.copied:
			continue
		default:
			p.Phase = Copying
		}
		if seen == 0 {
			waiting += f.sourceKeys
		}
		// A snapshot is in the order of a hash table, so its start is a fair sample.
		p.EstimatedKeys += extrapolate(max(0, f.sourceKeys-seen), moved, seen)
	}
	// Sources that wait for their turn are taken to be like the others.
	p.EstimatedKeys += extrapolate(waiting, p.Keys, sampled)
	switch {
	case t.finished.Load():
		p.Phase = Finished
	case t.Err() != nil:
		p.Phase = Failed
	}
	return p
}

// extrapolate says how many of the remaining keys move, if moved of seen did.
func extrapolate(remaining, moved, seen int64) int64 {
	return int64(float64(remaining) * float64(moved) / float64(max(seen, 1)))
}
