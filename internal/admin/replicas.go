package admin

import (
	"context"

	"keyway/conf"
	"keyway/internal/control"
	"keyway/internal/control/failover"
	"keyway/internal/control/state"
)

// ReplicaStatus is the state of one replica.
type ReplicaStatus struct {
	Address string `json:"address"`
	// State is empty unless Keyway fails the shard over.
	State state.ReplicaState `json:"standing,omitempty"`
	// Problem says why it does not follow the primary. If it does, LagBytes is how far it is behind.
	Problem  string `json:"problem,omitempty"`
	LagBytes int64  `json:"lag_bytes"`
}

// describeReplicas also says what would keep the shard from failing over.
func describeReplicas(ctx context.Context, pool *control.Pool, shard conf.Shard) (replicas []ReplicaStatus, obstacle string) {
	if len(shard.Replicas) == 0 {
		return nil, ""
	}
	survey, err := pool.Survey(ctx, shard)
	for i, replica := range survey.Replicas {
		status := ReplicaStatus{Address: replica.Address, State: replica.State, Problem: replicaProblem(survey, i)}
		if status.Problem == "" {
			status.LagBytes = max(survey.Primary.Offset-survey.Reports[i].Offset, 0)
		}
		replicas = append(replicas, status)
	}
	return replicas, problemOf(err)
}

func replicaProblem(survey failover.Survey, replica int) string {
	switch report := survey.Reports[replica]; {
	case !report.Answered():
		return report.Problem.Error()
	case survey.Primary.Answered() && survey.CheckReplica(replica) != nil:
		return survey.CheckReplica(replica).Error()
	case report.Syncing || report.Loading:
		return "it is copying the primary"
	case !report.Linked || report.History != survey.Primary.History:
		return "it is not linked to the primary"
	}
	return ""
}
