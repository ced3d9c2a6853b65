package control

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"keyway/conf"
	"keyway/internal/control/failover"
	"keyway/internal/control/state"
	"keyway/internal/resp"
)

// Freeze stops or allows the changes of role that the proxies make unasked.
func (p *Pool) Freeze(ctx context.Context, frozen bool) error {
	if err := p.refuseUnlessSteering(); err != nil {
		return err
	}
	return p.ChangeSwitches(ctx, func(switches *state.Switches) error {
		switches.FailoverFrozen = frozen
		return nil
	})
}

// Survey asks a shard's servers how they stand. If Keyway is to fail the shard over,
// obstacle is what would keep it from that now.
func (p *Pool) Survey(ctx context.Context, shard conf.Shard) (survey failover.Survey, obstacle error) {
	servers, view := p.newServers(taskNamePrefix, nil), p.View()
	defer servers.close()
	servers.timeout = answerTimeout
	if _, steered := view.Groups[shard.Name]; !steered {
		var group state.Group
		for _, replica := range shard.Replicas {
			group.Replicas = append(group.Replicas, state.Replica{Address: replica.Addr})
		}
		known := state.Record{Addresses: map[string]string{shard.Name: shard.Primary.Addr}, Groups: map[string]state.Group{shard.Name: group}}
		return servers.survey(ctx, known, shard.Name, true), nil
	}
	survey = servers.survey(ctx, view.Record, shard.Name, true)
	switch quorum := p.settings().Failover.Quorum; {
	case view.Switches.FailoverFrozen:
		return survey, errFrozen
	case view.Outage != nil:
		return survey, view.Outage
	case quorum > len(view.Members):
		return survey, fmt.Errorf("the quorum is %d proxies, and only %d run", quorum, len(view.Members))
	}
	candidate, err := survey.Choose(p.settings().WriteAck)
	if err != nil || candidate == failover.SamePrimary {
		return survey, err
	}
	return survey, servers.use(ctx, survey.Replicas[candidate].Address, func(_ string, client *resp.Client) error { return p.plane.refuseRivals(client) })
}

// steerable returns the newest record, if Keyway may change the roles of this shard's servers.
func (p *Pool) steerable(ctx context.Context, shard string) (state.Record, error) {
	if err := p.refuseUnlessSteered(shard); err != nil {
		return state.Record{}, err
	}
	if _, err := p.Idle(ctx); err != nil {
		return state.Record{}, err
	}
	record := p.View().Record
	_, err := parseServer(shard, record.Addresses[shard])
	return record, err
}

func (p *Pool) refuseUnlessSteering() error {
	switch {
	case p.stateless != nil:
		return p.stateless
	case p.settings().Failover.BySentinels():
		return errors.New("the Sentinels manage this pool's servers; ask them, as with SENTINEL FAILOVER")
	case p.settings().Failover.Off:
		return errors.New("the pool has failover: off, so Keyway changes no server's role")
	}
	return nil
}

func (p *Pool) refuseUnlessSteered(shard string) error {
	switch record, err := p.View().Record, p.refuseUnlessSteering(); {
	case err != nil:
		return err
	case !slices.Contains(record.Placement.Shards(), shard):
		return fmt.Errorf("there is no shard %q; the shards are %q", shard, record.Placement.Shards())
	case record.Addresses[shard] == "":
		return fmt.Errorf("shard %q is embedded, and can have no replica", shard)
	}
	return nil
}

func refuseUnlessHealthy(survey failover.Survey) error {
	if health := survey.Health(); health != failover.Healthy {
		return fmt.Errorf("the primary %s; a lost one is replaced by failover, or by `keyway failover promote`", health)
	}
	return nil
}

func parseServer(shard, text string) (string, error) {
	parsed, err := conf.ParseShard(shard, text)
	if err == nil && parsed.Primary.Network != conf.TCP {
		err = fmt.Errorf("replication needs TCP, and %q is not host:port", text)
	}
	return parsed.Primary.Addr, err
}
