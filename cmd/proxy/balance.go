package main

import (
	"fmt"
	"io"
	"time"

	"keyway/internal/control/admin"
	"keyway/internal/redis/resp"
)

func printBalance(w io.Writer, pool admin.PoolStatus) {
	status := pool.Balance
	if status == nil || len(pool.Shards) == 1 && len(status.Decisions) == 0 {
		return
	}
	fmt.Fprintf(w, "\nbalance (%v): %s: %s\n", status.Mode, plain(string(status.Verdict)), plain(status.Reason))
	if plan := status.Plan; plan != nil {
		fmt.Fprintln(w, "SHARD\tREQUESTS/S\tAFTER\tMEMORY\tAFTER")
		for _, shard := range plan.Shards {
			if shard.LoadBefore != shard.LoadAfter || shard.BytesBefore != shard.BytesAfter {
				fmt.Fprintf(w, "%s\t%.0f\t%.0f\t%s\t%s\n",
					plain(shard.Shard), shard.LoadBefore, shard.LoadAfter, resp.HumanBytes(shard.BytesBefore), resp.HumanBytes(shard.BytesAfter))
			}
		}
		fmt.Fprintf(w, "about %s would move; run it with `keyway rebalance --advised --pool %s`\n", resp.HumanBytes(plan.Bytes), plain(pool.Name))
	}
	for i, decision := range status.Decisions[max(0, len(status.Decisions)-eventsShown):] {
		if i == 0 {
			fmt.Fprintln(w, "\nTIME\tBALANCE\tREASON")
		}
		fmt.Fprintf(w, "%s\t%s\t%s\n", decision.Time.Format(time.RFC3339), plain(string(decision.Verdict)), plain(decision.Reason))
	}
}
