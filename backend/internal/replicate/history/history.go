// Package history is a store's replication stream: its name, its length so far, and
// its latest bytes. One copy of those serves as the backlog for replicas that return
// and as the output of all that are attached. It has no I/O.
package history

import (
	"crypto/rand"
	"encoding/hex"
)

// chunkBytes is the unit in which the stream is kept and let go.
const chunkBytes = 64 << 10

// Position is a point in a stream: its replication ID, and the bytes before the point.
type Position struct {
	ID     string
	Offset int64
}

// History is one stream. Two stores at the same [Position] hold the same data.
type History struct {
	// End is where the stream stands.
	End Position
	// Fork is where it left the stream that it continues, or the zero Position.
	Fork Position

	isRecording bool
	start       int64    // the offset of the first chunk
	chunks      [][]byte // all are full but the last
	spare       []byte
}

// NewID returns 40 random hexadecimal digits.
func NewID() string {
	var id [20]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

// New returns a stream of its own that is not recording, and so stands still.
func New() History { return History{End: Position{ID: NewID()}} }

// At returns a recording stream that begins at a position.
func At(position Position) History {
	return History{End: position, start: position.Offset, isRecording: true}
}

// IsRecording reports whether every change is being appended, so that End describes the data.
func (h *History) IsRecording() bool { return h.isRecording }

// Branch goes on under another ID. Those who followed the old one up to here, and
// no further, can still continue.
func (h *History) Branch(id string) { h.Fork, h.End.ID = h.End, id }

// Start returns the offset of the oldest byte that is kept.
func (h *History) Start() int64 { return h.start }

// Continues reports whether the stream from a position on is all here.
func (h *History) Continues(from Position) bool {
	isRelated := from.ID == h.End.ID || h.Fork.ID != "" && from.ID == h.Fork.ID && from.Offset <= h.Fork.Offset
	return h.isRecording && isRelated && h.start <= from.Offset && from.Offset <= h.End.Offset
}

// Append extends the stream.
func (h *History) Append(data []byte) {
	h.End.Offset += int64(len(data))
	for len(data) > 0 {
		last := len(h.chunks) - 1
		if last < 0 || len(h.chunks[last]) == chunkBytes {
			if h.spare == nil {
				h.spare = make([]byte, 0, chunkBytes)
			}
			h.chunks, h.spare, last = append(h.chunks, h.spare), nil, last+1
		}
		fits := min(len(data), chunkBytes-len(h.chunks[last]))
		h.chunks[last], data = append(h.chunks[last], data[:fits]...), data[fits:]
	}
}

// From returns some of the bytes from an offset on, which must be kept and before
// the end. They are valid until the next Append.
func (h *History) From(offset int64) []byte {
	offset -= h.start
	return h.chunks[offset/chunkBytes][offset%chunkBytes:]
}

// ForgetBefore lets go of the whole chunks before an offset.
func (h *History) ForgetBefore(offset int64) {
	for h.start+chunkBytes <= offset {
		h.spare, h.chunks[0], h.chunks = h.chunks[0][:0], nil, h.chunks[1:]
		h.start += chunkBytes
	}
}
