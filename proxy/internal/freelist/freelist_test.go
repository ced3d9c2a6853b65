package freelist_test

import (
	"runtime"
	"testing"
	"weak"

	"keyway/proxy/internal/freelist"
)

func TestAListLetsGoOfWhatItDoesNotTakeBack(t *testing.T) {
	var list freelist.List[[1 << 10]byte]
	list.Put(new([1 << 10]byte), 1)
	gone := weak.Make(list.Get())
	if runtime.GC(); gone.Value() != nil {
		t.Error("the list keeps an item alive that it has given out")
	}
	runtime.KeepAlive(&list)
}

func TestAListKeepsNoMoreThanItsLimit(t *testing.T) {
	var list freelist.List[int]
	list.Put(new(1), 1)
	list.Put(new(2), 1)
	if first, second := *list.Get(), *list.Get(); first != 1 || second != 0 {
		t.Errorf("got %d and %d, want the first item and then a new one", first, second)
	}
}
