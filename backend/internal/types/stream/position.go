package stream

// Unknown stands for a count of entries that deletions have made unknowable.
const Unknown = -1

// Position is how far a group has read.
type Position struct {
	// LastID is the newest entry that the group has been given.
	LastID ID
	// Read is how many entries were ever added up to LastID, or Unknown.
	Read int64
}

// Advance moves the group on to the next entry, whose ID is given.
func (g *Group) Advance(id ID) {
	s := g.stream
	if g.Read != Unknown && !g.LastID.Before(s.firstID) && !s.hasGapFrom(g.LastID) {
		g.Read++
	} else if s.Added != 0 {
		g.Read = s.addedUpTo(id)
	}
	g.LastID = id
}

// Lag returns the number of entries that the group has yet to be given.
func (g *Group) Lag() (entries int64, known bool) {
	s, read := g.stream, g.Read
	switch {
	case s.Added == 0, s.length == 0:
		return 0, true
	case g.LastID.Before(s.firstID) && s.MaxDeletedID.Before(s.firstID):
		return int64(s.length), true
	case read == Unknown, s.hasGapFrom(g.LastID):
		read = s.addedUpTo(g.LastID)
	}
	return s.Added - read, read != Unknown
}

// hasGapFrom reports whether an entry from id on may have been deleted from
// among those that remain.
func (s *Stream) hasGapFrom(id ID) bool {
	return s.length > 0 && !s.MaxDeletedID.IsZero() && !s.MaxDeletedID.Before(s.firstID) && !s.MaxDeletedID.Before(id)
}

// addedUpTo returns how many entries were ever added up to id. That is known
// only at the two ends of the stream.
func (s *Stream) addedUpTo(id ID) int64 {
	switch {
	case s.Added == 0:
		return 0
	case id == s.LastID, s.length == 0 && id.Before(s.LastID):
		return s.Added
	case s.LastID.Before(id), s.hasGapFrom(ID{}):
		return Unknown
	case id.Before(s.firstID):
		return s.Added - int64(s.length)
	case id == s.firstID:
		return s.Added - int64(s.length) + 1
	}
	return Unknown
}
