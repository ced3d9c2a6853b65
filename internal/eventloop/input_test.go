package eventloop

import "testing"

// arrive fills a buffer with a message of the given size, whose handler knows of it only
// up to the end of the current part. It returns the bytes moved and the largest ratio of
// memory to what had come.
func arrive(size, partBytes, mostPerRead int) (moved, overhead int) {
	var pool bufferPool
	b := inputBuffer{bytes: pool.get(1)[:1]}
	for len(b.bytes) < size {
		b.expected = (len(b.bytes)/partBytes + 1) * partBytes
		before := &b.bytes[0]
		room := b.room(&pool)
		if &b.bytes[0] != before {
			moved += len(b.bytes)
		}
		overhead = max(overhead, cap(b.bytes)/max(len(b.bytes), readBytes))
		b.bytes = b.bytes[:len(b.bytes)+min(len(room), mostPerRead, size-len(b.bytes))]
	}
	return moved, overhead
}

func TestADeclaredLengthSavesMovesButIsNotTrustedAtOnce(t *testing.T) {
	const megabyte = 1 << 20
	for _, each := range []struct{ size, partBytes, mostMoved int }{
		{megabyte, megabyte, megabyte / 8},
		{64 * megabyte, 64 * megabyte, 8 * megabyte},
		{64 * megabyte, megabyte, 128 * megabyte},
		{64 * megabyte, 100, 128 * megabyte},
	} {
		for _, mostPerRead := range []int{1000, megabyte} {
			if moved, overhead := arrive(each.size, each.partBytes, mostPerRead); moved > each.mostMoved || overhead > 64 {
				t.Errorf("%+v in reads of %d: moved %d bytes, and took %d times the memory", each, mostPerRead, moved, overhead)
			}
		}
	}
}
