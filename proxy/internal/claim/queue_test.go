package claim_test

import (
	"testing"

	"keyway/proxy/internal/claim"
)

// Two dead proxies may leave the same key in doubt, and each other keys too.
func TestAGrantedClaimWaitsForNoRival(t *testing.T) {
	t.Parallel()
	for _, rival := range []claim.Claim{
		{Stamp: claim.Stamp{Clock: 3, Proxy: "dead too"}, Granted: true},
		{Stamp: claim.Stamp{Clock: 1, Proxy: "alive"}},
	} {
		var queue claim.Queue[struct{}]
		granted := queue.Add(claim.Claim{Stamp: claim.Stamp{Clock: 2, Proxy: "dead"}, Keys: keySet(0b11).claim(false), Granted: true})
		rival.Keys = keySet(0b1).claim(false)
		if queue.Add(rival); queue.Next() != granted {
			t.Errorf("it waits for %+v", rival.Stamp)
		}
	}
}
