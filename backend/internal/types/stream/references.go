package stream

// IsNeeded reports whether any group has yet to be given an entry, or to acknowledge it.
func (s *Stream) IsNeeded(id ID) bool {
	for g := range s.Groups() {
		if g.LastID.Before(id) || g.Pending.Get(id) != nil {
			return true
		}
	}
	return false
}

// Surplus returns the entries that a trim selects when it must look at each one, and
// so can stop inside a node whatever t.WholeNodes says. With sparesNeeded it passes over
// those for which [Stream.IsNeeded] holds. Like Redis, it ends with the first node that
// could not go as a whole.
func (s *Stream) Surplus(t Trim, sparesNeeded bool) (ids []ID) {
	last := MaxID()
	if sparesNeeded {
		last = s.lastGivenToAll()
	}
	for n := range s.nodes.Ascend(ID{}) {
		live := n.header().live
		if t.Limit > 0 && len(ids)+live > t.Limit {
			break
		}
		isLastNode := s.length-len(ids)-live < t.MaxLength && !n.endsBefore(t.MinID)
		for e := range n.ascend {
			switch {
			case e.isDeleted():
			case last.Before(e.ID), s.length-len(ids) <= t.MaxLength && !e.ID.Before(t.MinID):
				return ids
			case !sparesNeeded || !s.IsNeeded(e.ID):
				ids = append(ids, e.ID)
			}
		}
		if isLastNode {
			break
		}
	}
	return ids
}

func (s *Stream) lastGivenToAll() ID {
	last := MaxID()
	for g := range s.Groups() {
		if g.LastID.Before(last) {
			last = g.LastID
		}
	}
	return last
}
