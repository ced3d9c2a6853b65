package state

import (
	"bytes"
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

const (
	// checkInterval passes between writes that change nothing. They show that etcd is
	// over its quota, which renewals do not.
	checkInterval = 2 * time.Second
	// noRevision is one that no key has, present or absent.
	noRevision = -1
)

// announce has one caller at a time.
func (k *etcdStorage) announce(self Member) {
	select {
	case <-k.announcement:
	default:
	}
	k.announcement <- self
}

// membership is this proxy's key among a pool's members.
type membership struct {
	*etcdStorage
	self      Member
	lease     clientv3.LeaseID
	published bool
	// revision is the key's, or 0 if there is none.
	revision int64
}

func (m *membership) keep(ctx context.Context) {
	defer m.leave()
	renewals, checks := time.Tick(renewInterval), time.Tick(checkInterval)
	for {
		var err error
		select {
		case <-ctx.Done():
			return
		case m.self = <-m.announcement:
			m.published = false
			err = m.publish(ctx)
		case <-renewals:
			err = m.renew(ctx)
		case <-checks:
			m.published, m.revision = false, noRevision
			err = m.publish(ctx)
		}
		if ctx.Err() == nil {
			m.noteOutage(err)
		}
	}
}

func (m *membership) renew(ctx context.Context) error {
	if lease := m.lease; lease != clientv3.NoLease {
		_, err := ask(ctx, m.etcd, func(ctx context.Context, client *clientv3.Client) (*clientv3.LeaseKeepAliveResponse, error) {
			return client.KeepAliveOnce(ctx, lease)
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
	for !m.published {
		if err := m.write(ctx); errors.Is(err, rpctypes.ErrLeaseNotFound) {
			m.lease = clientv3.NoLease
			return nil // The next renewal joins again.
		} else if err != nil {
			return err
		}
	}
	return nil
}

// write stores the key if it has the expected revision, so that a request which arrives
// late cannot bring back what this proxy said before. Otherwise it reads the key.
func (m *membership) write(ctx context.Context) error {
	data, err := json.Marshal(m.self)
	if err != nil {
		return err
	}
	key := m.memberPrefix(m.name) + m.self.ID
	expected, put := clientv3.Compare(clientv3.ModRevision(key), "=", m.revision), clientv3.OpPut(key, string(data), clientv3.WithLease(m.lease))
	reply, err := ask(ctx, m.etcd, func(ctx context.Context, client *clientv3.Client) (*clientv3.TxnResponse, error) {
		return client.Txn(ctx).If(expected).Then(put).Else(clientv3.OpGet(key)).Commit()
	})
	if err != nil {
		return err
	}
	if reply.Succeeded {
		m.published, m.revision = true, reply.Header.Revision
	} else if found := reply.Responses[0].GetResponseRange().Kvs; len(found) > 0 {
		m.published, m.revision = bytes.Equal(found[0].Value, data) && found[0].Lease == int64(m.lease), found[0].ModRevision
	} else {
		m.revision = 0
	}
	return nil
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
	case (err == nil) == (view.Outage == nil) && errors.Is(err, errFull) == errors.Is(view.Outage, errFull):
		return
	case err == nil:
		m.logger.Info("etcd takes changes again")
	default:
		m.logger.Warn("serving the last placement; changes wait for etcd", "error", err)
	}
	m.pool.publish(func(view *View) { view.Outage = err })
}
