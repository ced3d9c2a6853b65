package transfer

import (
	"context"

	"keyway/internal/base/parallel"
	"keyway/internal/redis/resp"
)

// Count scans the sources, and returns how many keys a plan moves, by source and then by
// target. It finds the few keys among millions that the sample of [Check] would miss.
func Count(ctx context.Context, plan Plan) ([][]int64, error) {
	counts := make([][]int64, len(plan.Sources))
	err := parallel.Try(plan.Sources, maxProbes, func(source int, server Server) error {
		counts[source] = make([]int64, len(plan.Targets))
		return Scan(ctx, server, plan.Databases, func(database int, keys []resp.Value) error {
			for _, key := range keys {
				if target := plan.route(source, database, key.Text); target != Stays {
					counts[source][target]++
				}
			}
			return nil
		})
	})
	return counts, err
}
