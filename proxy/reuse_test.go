package proxy

import (
	"runtime"
	"testing"
	"weak"
)

// expectCollected has an item pass through a free list, and then grow too large for it.
func expectCollected[Item any](t *testing.T, take func() *Item, free, grow func(*Item)) {
	t.Helper()
	free(new(Item))
	item := take()
	grow(item)
	free(item)
	gone := weak.Make(item)
	if runtime.GC(); gone.Value() != nil {
		t.Errorf("the free list keeps a large %T alive", gone.Value())
	}
	runtime.KeepAlive(free)
}

func TestAFreeListLetsGoOfWhatItDoesNotTakeBack(t *testing.T) {
	w, large := new(worker), make([]byte, 1<<20)
	expectCollected(t, func() *copyRead { return reuse(&w.freeCopyReads) }, w.freeCopyRead, func(r *copyRead) { r.reply = large })
	expectCollected(t, w.newFanOut, w.freeFanOut, func(f *fanOut) { f.replies = large })
}
