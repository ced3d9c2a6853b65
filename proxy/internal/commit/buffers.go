package commit

import (
	"bytes"
	"sync"
)

// A part is encoded three times on its way to a shard. Fresh buffers for that would be most of the proxy's garbage.
var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func borrowBuffer() *bytes.Buffer { return buffers.Get().(*bytes.Buffer) }

func returnBuffer(buffer *bytes.Buffer) {
	if buffer.Reset(); buffer.Cap() <= 2*maxBatchBytes {
		buffers.Put(buffer)
	}
}
