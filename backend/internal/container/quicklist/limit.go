package quicklist

import "math"

// Limit bounds a node, spelled as the setting list-max-listpack-size is: a
// number of elements, or -1 to -5 for 4 KB to 64 KB.
type Limit int

const (
	// countedNodeBytes bounds a node whose Limit is a number of elements.
	countedNodeBytes = 8 << 10
	// entryOverheadBytes is the allowance for an element's framing when deciding
	// whether it fits.
	entryOverheadBytes = 8
)

func (limit Limit) bounds() (bytes, count int) {
	if limit >= 0 {
		return countedNodeBytes, max(int(limit), 1)
	}
	return 2 << 10 << -max(limit, -5), math.MaxInt
}

func (limit Limit) holds(bytes, count int) bool {
	maxBytes, maxCount := limit.bounds()
	return bytes <= maxBytes && count <= maxCount
}

func (limit Limit) hasRoom(n *node, element []byte) bool {
	return limit.holds(len(n.pack)+len(element)+entryOverheadBytes, n.pack.Len()+1)
}
