package state

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// follow keeps the view up to date until ctx ends.
func (k *etcdStorage) follow(ctx context.Context) {
	var logged string
	for {
		preferred := k.preferred.Load()
		if err := k.watch(ctx, preferred); err != nil && ctx.Err() == nil && !isOutage(err) && err.Error() != logged {
			logged = err.Error()
			k.logger.Error("cannot follow the record in etcd", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-preferred.replaced:
		case <-time.After(lastReconnectDelay):
		}
	}
}

// watch reads the pool's keys and follows their changes. It gives up at an outage,
// after which etcd's revisions may have started again, and when requests turn to another
// endpoint, since one that is cut off just falls silent.
func (k *etcdStorage) watch(ctx context.Context, preferred *preference) error {
	present, err := ask(ctx, k.etcd, func(ctx context.Context, client *clientv3.Client) (*clientv3.GetResponse, error) {
		return client.Get(ctx, k.memberPrefix(k.name), clientv3.WithPrefix())
	})
	if err == nil {
		err = k.refresh(ctx)
	}
	if err != nil {
		return err
	}
	members := memberSet{}
	for _, entry := range present.Kvs {
		members.note(entry)
	}
	k.pool.publish(func(view *View) { view.Members = members.bySeniority() })

	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	go func() {
		defer cancel()
		_, _ = k.pool.Await(ctx, func(view View) bool { return view.Outage != nil })
	}()
	go func() {
		select {
		case <-preferred.replaced:
			cancel()
		case <-ctx.Done():
		}
	}()
	client, err := k.endpoints[preferred.endpoint].connect(ctx)
	if err != nil {
		return fmt.Errorf("%w: %w", errAway, err)
	}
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
			case strings.HasPrefix(key, k.memberPrefix(k.name)):
				members.note(event.Kv)
			}
		}
		k.pool.publish(func(view *View) { view.Members = members.bySeniority() })
	}
	return nil
}

// memberSet holds the members by their key.
type memberSet map[string]registered

type registered struct {
	Member
	joined int64
}

func (r memberSet) note(entry *mvccpb.KeyValue) {
	var member Member
	if json.Unmarshal(entry.Value, &member) == nil {
		r[string(entry.Key)] = registered{member, entry.CreateRevision}
	}
}

// bySeniority is etcd's own rule of election: the oldest key that still has its lease wins.
func (r memberSet) bySeniority() (members []Member) {
	for _, member := range slices.SortedFunc(maps.Values(r), func(a, b registered) int { return cmp.Compare(a.joined, b.joined) }) {
		members = append(members, member.Member)
	}
	return members
}
