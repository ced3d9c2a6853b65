package control

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"keyway/conf"
	"keyway/internal/control/roles"
	"keyway/internal/control/state"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
)

// Freeze stops or allows the changes of role that the proxies make unasked.
func (p *Pool) Freeze(ctx context.Context, frozen bool) error {
	if err := p.refuseUnlessManaged(); err != nil {
		return err
	}
	return p.Switches.change(ctx, func(switches *state.Switches) error {
		switches.FailoverFrozen = frozen
		return nil
	})
}

// Promote is [roles.Driver.Promote], and returns once this proxy serves from the new primary.
func (p *Pool) Promote(ctx context.Context, shard, to string, force bool) (promotion roles.Promotion, err error) {
	if err = p.refuseUnlessManagedShard(shard); err == nil {
		promotion, err = p.roles.Promote(ctx, shard, to, force)
	}
	if err == nil && promotion.Done {
		err = p.applyView(ctx)
		p.claimant.AwaitNewPrimaries(ctx)
	}
	return promotion, err
}

// DescribeReplicas is [roles.Driver.DescribeReplicas].
func (p *Pool) DescribeReplicas(ctx context.Context, shard conf.Shard) (replicas []roles.ReplicaStatus, obstacle error) {
	return p.roles.DescribeReplicas(ctx, shard)
}

// KeepsInSync reports whether writes wait for the in-sync replicas of the shards that have some.
func (p *Pool) KeepsInSync() bool {
	return roles.Ack(p.settings(), p.View().Record).Mode == conf.AckInSync
}

// catchUpWithJoins is the proxy's side of the fence on joins, for a connection to a primary that has its name already.
func (p *Pool) catchUpWithJoins(ctx context.Context, shard string, primary *resp.Client) error {
	if p.stateless != nil || !p.plane.Shared() || !p.KeepsInSync() {
		return nil
	}
	marks, err := fence.Inspect(primary)
	if errors.Is(err, fence.ErrDenied) { // Then no replica joins.
		return nil
	}
	record := p.served.Load().record
	_, grouped := record.Groups[shard]
	joins, found := marks.Joins(p.Name())
	// FUNCTION FLUSH may have erased the number.
	if err != nil || found && joins <= record.Joins || !found && !grouped {
		return err
	}
	if err := p.Sync(ctx); err != nil {
		return fmt.Errorf("this proxy may not know which of its replicas are in sync: %w", err)
	}
	if !found { // Only to spare the next link the question.
		_ = fence.RaiseJoins(primary, p.Name(), p.served.Load().record.Joins)
	}
	return nil
}

// checkRoleChange refuses unless the pool is idle and Keyway may change the roles of this
// shard's servers. It returns the address of one of them as the record would spell it.
func (p *Pool) checkRoleChange(ctx context.Context, shard, address string, isOptional bool) (string, error) {
	if err := p.refuseUnlessManagedShard(shard); err != nil {
		return "", err
	}
	if _, err := p.Idle(ctx); err != nil {
		return "", err
	}
	if _, err := parseServer(shard, p.View().Addresses[shard]); err != nil || isOptional && address == "" {
		return "", err
	}
	return parseServer(shard, address)
}

func (p *Pool) refuseUnlessManaged() error {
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

func (p *Pool) refuseUnlessManagedShard(shard string) error {
	switch record, err := p.View().Record, p.refuseUnlessManaged(); {
	case err != nil:
		return err
	case !slices.Contains(record.Placement.Shards(), shard):
		return fmt.Errorf("there is no shard %q; the shards are %q", shard, record.Placement.Shards())
	case record.Addresses[shard] == "":
		return fmt.Errorf("shard %q is embedded, and can have no replica", shard)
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
