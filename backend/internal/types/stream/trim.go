package stream

// Trim says which of the oldest entries should go: those beyond MaxLength, and
// those before MinID.
type Trim struct {
	MaxLength int
	MinID     ID
	// WholeNodes stops at the first node that would lose only some of its entries.
	WholeNodes bool
	// Limit stops at a node that would take the removed entries past it, unless zero.
	Limit int
}

// Trim removes old entries, and returns how many.
func (s *Stream) Trim(t Trim) (removed int) {
	before := s.length
	for s.length > t.MaxLength || !t.MinID.IsZero() {
		n := s.nodes.Ceiling(ID{})
		if n == nil || t.Limit > 0 && before-s.length+n.header().live > t.Limit {
			break
		}
		if s.length-n.header().live < t.MaxLength && !n.endsBefore(t.MinID) {
			if !t.WholeNodes {
				s.editNode(n, func() { s.trimInside(n, t) })
			}
			break
		}
		s.removeNode(n)
	}
	if s.length < before {
		s.findFirstID()
	}
	return before - s.length
}

func (s *Stream) trimInside(n *node, t Trim) {
	removed := 0
	for e := range n.ascend {
		if e.isDeleted() {
			continue
		}
		if s.length-removed <= t.MaxLength && !e.ID.Before(t.MinID) {
			break
		}
		e.flagAsDeleted()
		removed++
	}
	n.recount(-removed, removed)
	s.length -= removed
}
