package claimant

import (
	"testing"

	"keyway/internal/control/state"
)

// A frozen proxy may wake to a list from which its eviction has gone again. If it took itself for apart
// from a newcomer, its MSETs would not be atomic. If it connected, the newcomer would respect its dead claims.
func TestAClaimantThatIsStruckOffLeavesNewcomersAlone(t *testing.T) {
	t.Parallel()
	newcomer := other{Claimant: state.Claimant{Name: "new/1", Admin: "127.0.0.1:1"}, listed: true, earlier: true, leased: true}
	for _, struckOff := range []bool{false, true} {
		p := decide(standing{enrolled: true, joined: true, struckOff: struckOff}, []other{newcomer})
		if (len(p.apart) == 0) != struckOff || (len(p.dial) == 0) != struckOff {
			t.Errorf("with struckOff=%v, the plan is %+v", struckOff, p)
		}
	}
}
