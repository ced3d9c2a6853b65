package keyspace

import "slices"

const (
	maxSpares     = 64
	maxSpareBytes = 16 << 20
	// A string may leave 1/spareSlackShare of its length unused in a spare.
	spareSlackShare = 8
)

// spares is the [freeList] of strings that are too long to be inline. A few hundred of
// those make enough garbage for a cycle, which has to visit millions of small keys.
type spares struct {
	buffers [][]byte // oldest first
	bytes   int
}

// keep takes a value that no entry holds any more.
func (s *spares) keep(value Value) {
	buffer, isString := value.(*Buffer)
	if !isString || buffer.isShared || cap(buffer.Bytes) > maxSpareBytes {
		return
	}
	for len(s.buffers) == maxSpares || s.bytes+cap(buffer.Bytes) > maxSpareBytes {
		s.remove(0)
	}
	s.buffers = append(s.buffers, buffer.Bytes)
	s.bytes += cap(buffer.Bytes)
}

// clone copies text, into a spare if one fits.
func (s *spares) clone(text []byte) []byte {
	for i, spare := range slices.Backward(s.buffers) {
		if slack := cap(spare) - len(text); slack >= 0 && slack <= len(text)/spareSlackShare {
			s.remove(i)
			return append(spare[:0], text...)
		}
	}
	return slices.Clone(text)
}

func (s *spares) remove(i int) {
	s.bytes -= cap(s.buffers[i])
	s.buffers = slices.Delete(s.buffers, i, i+1)
}
