package stringcmd_test

import (
	"testing"

	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

const ok = "+OK\r\n"

// Redis's own self-test is too slow for the differential test.
func TestTheHyperLogLogSelfTestPasses(t *testing.T) {
	t.Parallel()
	testkit.Dial(t, storetest.Start(t)).Expect(ok, "PFSELFTEST")
}
