package eventloop

import gnetio "github.com/panjf2000/gnet/v2/pkg/io"

const (
	// chunkBytes is the size at which output starts a new buffer, so that a long
	// backlog is never copied and is given back as it drains.
	chunkBytes        = 64 << 10
	maxChunksPerWrite = 64
	// chunkOverheadBytes is what a chunk's place in the list takes, with room to grow.
	chunkOverheadBytes = 64
)

// chunk is a buffer of the pool's, or the bytes of a shared message.
type chunk struct {
	bytes  []byte
	shared *Shared
}

// outputBuffer holds what has not been written yet: sealed chunks, then tail.
type outputBuffer struct {
	sealed      []chunk
	sealedBytes int
	// The sealed chunks keep so much memory, of their own and in shared messages.
	ownBytes, sharedBytes int

	tail    []byte
	offset  int   // into the first chunk, or into tail if none is sealed
	written int64 // over the connection's life
}

func (b *outputBuffer) size() int { return b.sealedBytes + len(b.tail) - b.offset }

// footprint is the memory that only this buffer keeps. The tail counts by its
// length, since a few bytes may have borrowed a large one until the round ends.
func (b *outputBuffer) footprint() int {
	return b.ownBytes + len(b.sealed)*chunkOverheadBytes + len(b.tail)
}

// from returns the unwritten bytes after the first skip, up to the end of their chunk.
func (b *outputBuffer) from(skip int) []byte {
	skip += b.offset
	for _, chunk := range b.sealed {
		if skip < len(chunk.bytes) {
			return chunk.bytes[skip:]
		}
		skip -= len(chunk.bytes)
	}
	return b.tail[skip:]
}

// startChunk gives the output a tail with room for size bytes.
func (b *outputBuffer) startChunk(pool *bufferPool, size int) {
	if len(b.tail) > 0 {
		size = max(size, min(b.sealedBytes+len(b.tail), chunkBytes))
	}
	b.sealTail(pool)
	b.tail = pool.get(size)
}

// growTail makes room for so many more bytes. Growing by append would leave garbage in every round.
func (b *outputBuffer) growTail(pool *bufferPool, more int) {
	grown := append(pool.get(len(b.tail)+more), b.tail...)
	pool.put(b.tail)
	b.tail = grown
}

func (b *outputBuffer) sealTail(pool *bufferPool) {
	if len(b.tail) > 0 {
		b.sealed = append(b.sealed, chunk{bytes: b.tail})
		b.sealedBytes += len(b.tail)
		b.ownBytes += cap(b.tail)
	} else {
		pool.put(b.tail)
	}
	b.tail = nil
}

func (b *outputBuffer) appendShared(pool *bufferPool, message *Shared) {
	b.sealTail(pool)
	b.sealed = append(b.sealed, chunk{message.bytes, message})
	b.sealedBytes += len(message.bytes)
	b.sharedBytes += cap(message.bytes)
}

// free lets go of a sealed chunk, which the caller takes off the list.
func (b *outputBuffer) free(pool *bufferPool, c *chunk) {
	if b.sealedBytes -= len(c.bytes); c.shared != nil {
		b.sharedBytes -= cap(c.bytes)
		c.shared.release()
	} else {
		b.ownBytes -= cap(c.bytes)
		pool.put(c.bytes)
	}
	*c = chunk{}
}

// writeTo makes one system call, and reports whether it took all it was offered.
func (b *outputBuffer) writeTo(fd int, pool *bufferPool) (tookAll bool, err error) {
	var n, offered int
	if len(b.sealed) == 0 {
		offered = b.size()
		n, err = send(fd, b.tail[b.offset:])
	} else {
		var storage [maxChunksPerWrite + 1][]byte
		chunks := storage[:0]
		for _, chunk := range b.sealed[:min(len(b.sealed), maxChunksPerWrite)] {
			chunks = append(chunks, chunk.bytes)
		}
		if len(chunks) == len(b.sealed) && len(b.tail) > 0 {
			chunks = append(chunks, b.tail)
		}
		chunks[0] = chunks[0][b.offset:]
		for _, chunk := range chunks {
			offered += len(chunk)
		}
		n, err = gnetio.Writev(fd, chunks)
	}
	if err != nil {
		return false, err
	}
	b.advance(pool, n)
	return n == offered, nil
}

func (b *outputBuffer) advance(pool *bufferPool, n int) {
	b.written += int64(n)
	b.offset += n
	done := 0
	for ; done < len(b.sealed) && b.offset >= len(b.sealed[done].bytes); done++ {
		b.offset -= len(b.sealed[done].bytes)
		b.free(pool, &b.sealed[done])
	}
	if done < len(b.sealed) {
		b.sealed = b.sealed[done:]
		return
	}
	if b.sealed = b.sealed[:0]; done > maxChunksPerWrite/2 {
		b.sealed = nil // It may be the end of a long list.
	}
	if b.offset == len(b.tail) {
		pool.put(b.tail)
		b.tail, b.offset = nil, 0
	}
}

// dropSealed spares the tail, which a handler may have in hand.
func (b *outputBuffer) dropSealed(pool *bufferPool) {
	for i := range b.sealed {
		b.free(pool, &b.sealed[i])
		b.offset = 0
	}
	b.sealed = nil
}

func (b *outputBuffer) release(pool *bufferPool) {
	b.dropSealed(pool)
	pool.put(b.tail)
	*b = outputBuffer{written: b.written}
}
