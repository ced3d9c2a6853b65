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
	var allSeen int64
	for _, f := range t.followers {
		p.Keys += f.movedKeys.Load()
		allSeen += f.seenKeys.Load()
		p.Writes += f.writes.Load()
		p.LagBytes += max(0, f.source.stream.writtenBytes.Load()-f.appliedBytes.Load())
	}
	p.EstimatedKeys = p.Keys
	for index, f := range t.followers {
		select {
		case <-f.copied:
			continue
		default:
			p.Phase = Copying
		}
		share := float64(p.Keys) / float64(max(allSeen, 1)) // Without a sample, a source is taken to be like the others.
		if t.plan.Shares != nil {
			share = t.plan.Shares[index]
		}
		p.EstimatedKeys += f.keysToCome(share)
	}
	switch {
	case t.finished.Load():
		p.Phase = Finished
	case t.Err() != nil:
		p.Phase = Failed
	}
	return p
}

// keysToCome estimates how many more of the snapshot's keys move. A snapshot is in the order of a
// hash table, so its start is a fair sample. But a few keys say little, so they are pooled with
// the expected share, which counts for as many keys as [Check] looks at.
func (f *follower) keysToCome(expectedShare float64) int64 {
	moved, seen := f.movedKeys.Load(), f.seenKeys.Load()
	share := (float64(moved) + expectedShare*sampleKeys) / float64(seen+sampleKeys)
	return int64(share * float64(max(0, f.sourceKeys-seen)))
}
