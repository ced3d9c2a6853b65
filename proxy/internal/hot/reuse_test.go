package hot

import "testing"

func TestAReadThatHasGrownLargeIsNotKept(t *testing.T) {
	l, large := new(Loop), &copyRead{reply: make([]byte, 1<<20)}
	if l.freeCopyRead(large); l.freeCopyReads.Get() == large {
		t.Error("the free list has kept it")
	}
}
