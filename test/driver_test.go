package test

import (
	"strings"
	"testing"

	"keyway/internal/eventloop"
	"keyway/internal/testkit"
)

func TestTheChosenDriverServesAndIsNamed(t *testing.T) {
	t.Parallel()
	for _, driver := range []eventloop.Driver{eventloop.Poller, eventloop.IOUring} {
		t.Run(driver.String(), func(t *testing.T) {
			testkit.NeedDriver(t, driver)
			k := newKeyway(t)
			serve := k.serveCommand()
			serve.Env = append(serve.Environ(), "KEYWAY_IO_DRIVER="+driver.String())
			k.launch(serve)
			k.dial().Expect("+OK\r\n", "MSET", "a", "1", "b", "2", "c", "3")
			expectIn(t, k.operate("status"), "I/O driver "+driver.String())
			expectEqual(t, k.status().IODriver, driver.String())

			store := startStore(t, "--io-driver", driver.String())
			testkit.Eventually(t, "both logs name the driver", func() bool {
				return strings.Contains(k.Output(), "io_driver="+driver.String()) && strings.Contains(store.Output(), "io_driver="+driver.String())
			})
		})
	}
}
