package testkit

import (
	"cmp"
	"os"
	"slices"
	"testing"

	"keyway/internal/eventloop"
)

// IODriverName is the driver that TEST_IO_DRIVER asks the tests to run on, by default auto.
func IODriverName() string { return cmp.Or(os.Getenv("TEST_IO_DRIVER"), eventloop.Auto.String()) }

// IODriver is that driver. The test is skipped if it cannot be used.
func IODriver(t testing.TB) eventloop.Driver {
	t.Helper()
	index := slices.Index(eventloop.DriverNames(), IODriverName())
	if index < 0 {
		t.Fatalf("TEST_IO_DRIVER is not one of %q", eventloop.DriverNames())
	}
	driver := eventloop.Driver(index)
	NeedDriver(t, driver)
	return driver
}

// NeedDriver skips the test if the kernel forbids a driver, even when CI=true: no package can mend that.
func NeedDriver(t testing.TB, driver eventloop.Driver) {
	t.Helper()
	if driver != eventloop.IOUring {
		return
	}
	if err := driver.Check(); err != nil {
		t.Skipf("%s is skipped: %v", t.Name(), err)
	}
}
