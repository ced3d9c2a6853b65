package eventloop

import "github.com/panjf2000/gnet/v2/pkg/pool/byteslice"

const (
	smallBufferBytes     = 4 << 10
	maxKeptBufferBytes   = 128 << 10
	maxKeptBytes         = 1 << 20
	maxPooledBufferBytes = 32 << 20
)

// bufferPool lends buffers to connections for as long as they hold bytes.
// Everyday sizes come from a stack that needs no synchronisation, large ones
// from gnet's pool, which the collector empties, and huge ones are not reused.
type bufferPool struct {
	kept      [][]byte
	keptBytes int
}

// get returns an empty buffer with room for at least size bytes.
func (p *bufferPool) get(size int) []byte {
	if last := len(p.kept) - 1; last >= 0 && cap(p.kept[last]) >= size {
		buffer := p.kept[last]
		p.kept[last], p.kept = nil, p.kept[:last]
		p.keptBytes -= cap(buffer)
		return buffer
	}
	if size > maxPooledBufferBytes {
		return make([]byte, 0, size)
	}
	return byteslice.Get(max(size, smallBufferBytes))[:0]
}

func (p *bufferPool) put(buffer []byte) {
	switch size := cap(buffer); {
	case size < smallBufferBytes || size > maxPooledBufferBytes:
	case size <= maxKeptBufferBytes && p.keptBytes+size <= maxKeptBytes:
		p.kept = append(p.kept, buffer[:0])
		p.keptBytes += size
	default:
		byteslice.Put(buffer)
	}
}
