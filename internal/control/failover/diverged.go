package failover

// Position is a point in a history of writes.
type Position struct {
	History string
	Offset  int64
}

// SafeUpTo returns the latest point of a replica's own history up to which its writes are also on
// the primary, or in a file. found is false if there is none.
func (s Survey) SafeUpTo(i int) (safe Position, found bool) {
	report := s.Reports[i]
	if report.History == s.Primary.History { // It may be ahead of an earlier report, but not of the primary.
		return Position{report.History, report.Offset}, true
	}
	for _, own := range []Position{{report.History, report.Offset}, {report.Former, report.Branch}} {
		reach := s.Primary.Reach(own.History)
		if report.Saved != (Position{}) && report.Saved.History == own.History {
			reach = max(reach, report.Saved.Offset)
		}
		if reach = min(reach, own.Offset); reach >= 0 {
			return Position{own.History, reach}, true
		}
	}
	return Position{}, false
}

// Diverged reports whether a server that should be pointed at the primary may have writes which
// that would erase, and of which there is no other copy. It is left as it is until they are saved.
func (s Survey) Diverged(i int) bool {
	report := s.Reports[i]
	if !report.Answered() || report.Empty || s.follows(i) || s.CheckReplica(i) != nil {
		return false
	}
	safe, found := s.SafeUpTo(i)
	return report.Loading || !found || safe.Offset < report.Offset
}

// OnlyDatabase returns the one database in which a replica and the primary have all their keys, if there is one.
func (s Survey) OnlyDatabase(i int) (database int, found bool) {
	database = s.Reports[i].OnlyDatabase
	return database, database != NoDatabase && database == s.Primary.OnlyDatabase
}
