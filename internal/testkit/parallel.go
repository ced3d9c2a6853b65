package testkit

import (
	"flag"
	"runtime"
	"strconv"
	"testing"
)

// testsPerProcessor is more than one because parallel tests mostly wait, for timers and for other processes.
// More than this hardly shortens a run, and has every process queue for a processor until the product's timers fire.
const testsPerProcessor = 3

// RunMoreInParallel raises the default of go test's -parallel. Call it from TestMain.
func RunMoreInParallel() {
	if err := flag.Set("test.parallel", strconv.Itoa(testsPerProcessor*runtime.GOMAXPROCS(0))); err != nil {
		panic(err)
	}
}

// busyTests has a place for each test that keeps several processes under load. With
// more of them at once, each would only be starved until the product's timers fire.
var busyTests = make(chan struct{}, runtime.GOMAXPROCS(0))

// Busy waits for such a test's turn, which lasts until its end. Call it once in a test.
func Busy(t *testing.T) {
	busyTests <- struct{}{}
	t.Cleanup(func() { <-busyTests })
}
