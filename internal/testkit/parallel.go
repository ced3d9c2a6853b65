package testkit

import (
	"flag"
	"runtime"
	"strconv"
)

// testsPerProcessor is more than one because parallel tests mostly wait, for timers and for other processes.
const testsPerProcessor = 6

// RunMoreInParallel raises the default of go test's -parallel. Call it from TestMain.
func RunMoreInParallel() {
	if err := flag.Set("test.parallel", strconv.Itoa(testsPerProcessor*runtime.GOMAXPROCS(0))); err != nil {
		panic(err)
	}
}
