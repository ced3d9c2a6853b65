package backend_test

import (
	"testing"

	"keyway/internal/testkit"
)

// Redis's own self-test is too slow for the differential test.
func TestTheHyperLogLogSelfTestPasses(t *testing.T) {
	t.Parallel()
	testkit.Dial(t, startStore(t)).Expect(ok, "PFSELFTEST")
}
