package proxy

import "testing"

func TestAFanOutThatHasGrownLargeIsNotKept(t *testing.T) {
	w, large := new(worker), &fanOut{replies: make([]byte, 1<<20)}
	if w.freeFanOut(large); w.freeFanOuts.Get() == large {
		t.Error("the free list has kept it")
	}
}
