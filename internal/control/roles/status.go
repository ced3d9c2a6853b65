package roles

import (
	"context"
	"fmt"

	"keyway/conf"
	"keyway/internal/control/conns"
	"keyway/internal/control/failover"
	"keyway/internal/control/state"
	"keyway/internal/redis/resp"
)

// ReplicaStatus is the state of one replica.
type ReplicaStatus struct {
	Address string `json:"address"`
	// State is empty unless Keyway fails the shard over.
	State state.ReplicaState `json:"standing,omitempty"`
	// InSync means that it has every acknowledged write, by the pool's record. OutOfSync
	// means that it should have. Neither holds without an in-sync set, or for priority 0.
	InSync    bool `json:"in_sync,omitempty"`
	OutOfSync bool `json:"out_of_sync,omitempty"`
	// Problem says why it does not follow the primary. If it does, LagBytes is how far it is behind.
	Problem  string `json:"problem,omitempty"`
	LagBytes int64  `json:"lag_bytes"`
}

// DescribeReplicas also says what would keep the shard from failing over.
func (d *Driver) DescribeReplicas(ctx context.Context, shard conf.Shard) (replicas []ReplicaStatus, obstacle error) {
	if len(shard.Replicas) == 0 {
		return nil, nil
	}
	survey, err := d.surveyForStatus(ctx, shard)
	for i, replica := range survey.Replicas {
		status := ReplicaStatus{Address: replica.Address, State: replica.State, InSync: replica.Sync == state.InSync, Problem: d.replicaProblem(survey, i)}
		never := survey.Reports[i].Answered() && survey.Reports[i].Priority == 0
		status.OutOfSync = d.ack().Mode == conf.AckInSync && !status.InSync && !never
		if status.Problem == "" {
			status.LagBytes = max(survey.Primary.Offset-survey.Reports[i].Offset, 0)
		}
		replicas = append(replicas, status)
	}
	return replicas, err
}

func (d *Driver) replicaProblem(survey failover.Survey, replica int) string {
	switch report := survey.Reports[replica]; {
	case !report.Answered():
		return report.Problem.Error()
	case survey.Primary.Answered() && survey.CheckReplica(replica) != nil:
		return survey.CheckReplica(replica).Error()
	case survey.Replicas[replica].State != "" && survey.Primary.Answered() && survey.Diverged(replica):
		return divergedProblem(d.view().Events, survey.Replicas[replica].Address)
	case report.Syncing || report.Loading:
		return "it is copying the primary"
	case !report.Linked || report.History != survey.Primary.History:
		return "it is not linked to the primary"
	}
	return ""
}

// surveyForStatus asks a shard's servers how they stand. If Keyway is to fail the shard over,
// obstacle is what would keep it from that now.
func (d *Driver) surveyForStatus(ctx context.Context, shard conf.Shard) (survey failover.Survey, obstacle error) {
	servers, view := d.newServers(conns.NamePrefix, nil), d.view()
	defer servers.Close()
	servers.timeout = conns.ShortTimeout
	if _, managed := view.Groups[shard.Name]; !managed {
		var group state.Group
		for _, replica := range shard.Replicas {
			group.Replicas = append(group.Replicas, state.Replica{Address: replica.Addr})
		}
		known := state.Record{Addresses: map[string]string{shard.Name: shard.Primary.Addr}, Groups: map[string]state.Group{shard.Name: group}}
		return servers.survey(ctx, known, shard.Name, true), nil
	}
	survey = servers.survey(ctx, view.Record, shard.Name, true)
	switch quorum := d.pool.Settings().Failover.Quorum; {
	case view.Switches.FailoverFrozen:
		return survey, errFrozen
	case view.Outage != nil:
		return survey, view.Outage
	case quorum > len(view.Members):
		return survey, fmt.Errorf("the quorum is %d proxies, and only %d run", quorum, len(view.Members))
	}
	candidate, err := survey.Choose(d.ack())
	if err != nil || candidate == failover.SamePrimary {
		return survey, err
	}
	return survey, servers.Use(ctx, survey.Replicas[candidate].Address, func(_ string, client *resp.Client) error { return d.refuseOtherManagers(client) })
}

// RunID returns that of a server, or "" if it does not answer soon.
func (d *Driver) RunID(ctx context.Context, address string) string {
	servers := d.newServers(conns.NamePrefix, nil)
	defer servers.Close()
	return servers.ask(ctx, address, conns.ShortTimeout).RunID
}
