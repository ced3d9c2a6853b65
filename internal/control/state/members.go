package state

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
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

// follow keeps the view up to date until ctx ends.
func (k *etcdKeeper) follow(ctx context.Context) {
	var logged string
	for {
		if err := k.watch(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, errAway) && err.Error() != logged {
			logged = err.Error()
			k.logger.Error("cannot follow the record in etcd", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(lastReconnectDelay):
		}
	}
}

// watch reads the pool's keys and follows their changes. It gives up at an outage,
// after which etcd's revisions may have started again.
func (k *etcdKeeper) watch(ctx context.Context) error {
	present, err := ask(ctx, k.etcd, func(ctx context.Context, client *clientv3.Client) (*clientv3.GetResponse, error) {
		return client.Get(ctx, k.memberPrefix(), clientv3.WithPrefix())
	})
	if err == nil {
		err = k.refresh(ctx)
	}
	if err != nil {
		return err
	}
	members := roll{}
	for _, entry := range present.Kvs {
		members.note(entry)
	}
	k.pool.publish(func(view *View) { view.Members = members.bySeniority() })

	client, err := k.connect(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	go func() {
		defer cancel()
		_, _ = k.pool.Await(ctx, func(view View) bool { return view.Outage != nil })
	}()
	for reply := range client.Watch(ctx, k.poolPrefix(k.name), clientv3.WithPrefix(), clientv3.WithRev(present.Header.Revision+1)) {
		for _, event := range reply.Events {
			switch key := string(event.Kv.Key); {
			case key == k.recordKey(k.name) && event.Type == mvccpb.DELETE:
				return nil
			case key == k.recordKey(k.name):
				if _, err := k.receive(event.Kv); err != nil {
					return err
				}
			case event.Type == mvccpb.DELETE:
				delete(members, key)
			case strings.HasPrefix(key, k.memberPrefix()):
				members.note(event.Kv)
			}
		}
		k.pool.publish(func(view *View) { view.Members = members.bySeniority() })
	}
	return nil
}

// roll holds the members by their key.
type roll map[string]enrolled

type enrolled struct {
	Member
	joined int64
}

func (r roll) note(entry *mvccpb.KeyValue) {
	var member Member
	if json.Unmarshal(entry.Value, &member) == nil {
		r[string(entry.Key)] = enrolled{member, entry.CreateRevision}
	}
}

// bySeniority is etcd's own rule of election: the oldest key that still has its lease wins.
func (r roll) bySeniority() (members []Member) {
	for _, member := range slices.SortedFunc(maps.Values(r), func(a, b enrolled) int { return cmp.Compare(a.joined, b.joined) }) {
		members = append(members, member.Member)
	}
	return members
}
