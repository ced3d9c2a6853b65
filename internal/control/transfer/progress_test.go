package transfer_test

import (
	"fmt"
	"testing"

	"keyway/internal/control/transfer"
	"keyway/internal/testkit"
)

// The sources take turns, so for a while the first is all that the copy has seen.
func TestTheTotalAgreesWithTheCheckThoughSourcesGiveUnequalShares(t *testing.T) {
	t.Parallel()
	const keys = 2000
	givesAll, givesLittle, target := store(t), store(t), store(t)
	givesAll.fill(t, keys, func(i int) string { return fmt.Sprintf("SET key%d %0100[1]d", i) })
	givesLittle.fill(t, keys, func(i int) string { return fmt.Sprintf("SET stay%d v", i) })
	givesLittle.run(t, "SET last v")
	plan := planFor(t, givesAll, byName, target)
	plan.Sources, plan.BytesPerSecond = append(plan.Sources, givesLittle.endpoint()), 20_000
	estimate, err := transfer.Check(t.Context(), plan)
	must(t, err)
	plan.Shares = estimate.Shares

	move := start(t, plan)
	testkit.Eventually(t, "some keys are copied", func() bool {
		progress := move.Progress()
		if progress.EstimatedKeys < keys*0.95 || progress.EstimatedKeys > keys*1.05 {
			t.Fatalf("the check expects %d keys, and the progress is %+v", estimate.Keys, progress)
		}
		return progress.Keys > 20
	})
}
