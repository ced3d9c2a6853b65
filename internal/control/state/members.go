package state

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// The lease decides only how soon a dead proxy's work is taken over. Nothing is
// unsafe if it runs out on a live one: that is what terms and fences are for.
const (
	leaseSeconds  = 2
	renewInterval = 500 * time.Millisecond
	leaveTimeout  = 500 * time.Millisecond
)

func (k *etcdKeeper) memberPrefix() string { return k.poolPrefix(k.name) + "members/" }

// announce has one caller at a time.
func (k *etcdKeeper) announce(self Member) {
	select {
	case <-k.announcement:
	default:
	}
	k.announcement <- self
}

// membership is this proxy's key among a pool's members.
type membership struct {
	*etcdKeeper
	self      Member
	lease     clientv3.LeaseID
	published bool
}

func (m *membership) keep(ctx context.Context) {
	defer m.leave()
	ticker := time.NewTicker(renewInterval)
	defer ticker.Stop()
	for {
		var err error
		select {
		case <-ctx.Done():
			return
		case m.self = <-m.announcement:
			m.published = false
			err = m.publish(ctx)
		case <-ticker.C:
			err = m.renew(ctx)
		}
		if ctx.Err() == nil {
			m.noteOutage(err)
		}
	}
}

func (m *membership) renew(ctx context.Context) error {
	if m.lease != clientv3.NoLease {
		_, err := ask(ctx, m.etcd, func(ctx context.Context, client *clientv3.Client) (*clientv3.LeaseKeepAliveResponse, error) {
			return client.KeepAliveOnce(ctx, m.lease)
		})
		if errors.Is(err, rpctypes.ErrLeaseNotFound) {
			m.lease = clientv3.NoLease
		} else if err != nil {
			return err
		}
	}
	return m.publish(ctx)
}

func (m *membership) publish(ctx context.Context) error {
	if m.lease == clientv3.NoLease {
		granted, err := ask(ctx, m.etcd, func(ctx context.Context, client *clientv3.Client) (*clientv3.LeaseGrantResponse, error) {
			return client.Grant(ctx, leaseSeconds)
		})
		if err != nil {
			return err
		}
		m.lease, m.published = granted.ID, false
	}
	if m.published {
		return nil
	}
	data, err := json.Marshal(m.self)
	if err != nil {
		return err
	}
	_, err = ask(ctx, m.etcd, func(ctx context.Context, client *clientv3.Client) (*clientv3.PutResponse, error) {
		return client.Put(ctx, m.memberPrefix()+m.self.ID, string(data), clientv3.WithLease(m.lease))
	})
	if m.published = err == nil; errors.Is(err, rpctypes.ErrLeaseNotFound) {
		m.lease = clientv3.NoLease
		return nil // The next renewal joins again.
	}
	return err
}

func (m *membership) leave() {
	if m.lease == clientv3.NoLease {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	// If this fails, the lease runs out by itself.
	_, _ = ask(ctx, m.etcd, func(ctx context.Context, client *clientv3.Client) (*clientv3.LeaseRevokeResponse, error) {
		return client.Revoke(ctx, m.lease)
	})
}

func (m *membership) noteOutage(err error) {
	switch view, _ := m.pool.View(); {
	case (err == nil) == (view.Outage == nil):
		return
	case err == nil:
		m.logger.Info("etcd answers again")
	default:
		m.logger.Warn("serving the last placement; changes wait for etcd", "error", err)
	}
	m.pool.publish(func(view *View) { view.Outage = err })
}
